# Uses every command and prints what it sees, for test_clients.py.
use v5.20;
use warnings;
use open qw(:std :encoding(UTF-8));
use MIME::Base64;
use MHS;

sub see { my ($name, @values) = @_; print "$name=@values\0" }

sub refused {
    my ($name, $call) = @_;
    eval { $call->(); 1 } and return;
    my $reason = $@ =~ s/ at \S+ line \d+.*//sr;
    see $name, $reason =~ /one word|can't end/ ? 'client' : "server: $reason";
}

my ($port, $base) = @ARGV;
my ($page, $binary, $stall, $missing, $echo, $secret) =
    map { "$base/$_" } "page/\x{e9}", qw(binary stall status/404 echo basic/ada/two%20words);
my $mhs = MHS->new('127.0.0.1', $port, 'sesame');
$mhs->mode('all');
see 'nothing', $mhs->success // 'none';
$mhs->get($stall);
see 'impatient', $mhs->waitsuccess(0.01) // 'none';
$mhs->get($page, 20.5);
see 'winner',  $mhs->waitsuccess;
see 'success', $mhs->success;
$mhs->get($_) for $binary, $missing;
$mhs->authget($secret, 0, 'ada', 'two words');
$mhs->get($echo, 0, name => "Zo\x{eb} & co", empty => '', language => 'C++');
select undef, undef, undef, 0.005 while $mhs->more > 1;
see 'counts', $mhs->stacksize, $mhs->available, $mhs->more;
see 'poud', $mhs->poud($stall), $mhs->poud($page);
see 'size', $mhs->size($stall), $mhs->size($binary);
see 'rate', $mhs->accessrate($stall), $mhs->accesstrend($stall);
$mhs->kill($stall);
see 'stack',    $mhs->stack;
see 'expected', $mhs->expected;
see 'shortinfo', { $mhs->shortinfo }->{$missing};
see 'status', $mhs->status($page);
see 'info', { $mhs->info($page) }->{state};
see 'show', $mhs->show($page);
$mhs->show($binary);
see 'raw',    encode_base64($mhs->raw($binary), '');
see 'secret', $mhs->show($secret);
see 'echo',   $mhs->show($echo);
refused show_error => sub { $mhs->show($missing) };
refused raw_error  => sub { $mhs->raw($missing) };
refused get_error  => sub { $mhs->get($stall, -1) };
refused two_lines  => sub { $mhs->status("a\nbye") };
refused open_end   => sub { $mhs->get($echo, 0, a => 'b +') };
see 'help', $mhs->help > $mhs->help('get') ? 'true' : 'false';
see 'version', ($mhs->version)[0];
$mhs->bye;
