#!/usr/bin/env perl
# Races mirrors and prints the winner's URL and size.
use v5.20;
use warnings;
use open qw(:std :encoding(UTF-8));
use Encode qw(decode);
use FindBin;
use lib $FindBin::Bin;
use MHS;

my ($host, $port, @urls) = map { decode('UTF-8', $_) } @ARGV;
if (!@urls) {
    warn "usage: race.pl HOST PORT URL...\n";
    exit 2;
}

eval {
    my $mhs = MHS->new($host, $port);
    $mhs->mode('one');
    $mhs->get($_, 30) for @urls;
    my $winner = $mhs->waitsuccess // die "no mirror has the page\n";
    say "$winner won with ", $mhs->size($winner), ' bytes';
} or do {
    warn $@;
    exit 1;
};
