package MHS;

# A session with an mhs server. docs/protocol.md explains each command.
# Arguments and answers are character strings, except that `raw` returns bytes.
# A method dies with the server's reason when the answer is -Error-.

use v5.20;
use warnings;
use Carp qw(croak);
use Encode qw(decode encode);
use IO::Socket::IP;
use List::Util qw(pairs);

sub new {
    my ($class, $host, $user_port, $token) = @_;
    $host //= '127.0.0.1';
    $user_port //= 2000;
    my $auth = defined $token ? _command('auth:', $token) : '';
    my $self = bless { socket => _open($host, $user_port) }, $class;
    $self->_send($auth);
    my $port = _line($self->{socket});
    croak "$host:$user_port named no instance: $port" if $port !~ /\A\d+\z/;
    $self->{socket} = _open($host, $port);
    $self->_reply;
    $self->_ask($auth) if $auth;
    return $self;
}

sub mode { my ($self, $mode) = @_; $self->_ask('mode: ' . _word($mode)); return }
sub kill { my ($self, $url)  = @_; $self->_ask('kill: ' . _word($url));  return }

# get(URL, TIMEOUT, NAME => VALUE, ...). With fields, it sends them as a form.
sub get {
    my ($self, $url, $timeout, @fields) = @_;
    my @lines = join ' ', 'get:', map { _word($_) } $url, $timeout // 0;
    for my $field (pairs @fields) {
        croak "a field's name can't contain =" if $field->[0] =~ /=/;
        push @lines, _text(join '=', @$field);
    }
    $self->_ask(join " +\n", @lines);
    return;
}

sub authget {
    my ($self, $url, $timeout, $login, $password) = @_;
    my @words = map { _word($_) } $url, $timeout // 0, $login;
    $self->_ask(join ' ', 'authget:', @words, _text($password));
    return;
}

sub status      { return $_[0]->_value('status',      $_[1]) }
sub accessrate  { return $_[0]->_value('accessrate',  $_[1]) }
sub accesstrend { return $_[0]->_value('accesstrend', $_[1]) }
sub poud        { return $_[0]->_value('poud',        $_[1]) }
sub size        { return $_[0]->_value('size',        $_[1]) }
sub stacksize   { return $_[0]->_value('stacksize') }
sub available   { return $_[0]->_value('available') }
sub more        { return $_[0]->_value('more') }

sub stack    { return $_[0]->_ask('stack') }
sub expected { return $_[0]->_ask('expected') }
sub version  { return $_[0]->_ask('version') }
sub help     { return $_[0]->_ask(_command('help', $_[1] // ())) }

# The URL of a received page, or undef.
sub success     { return _winner($_[0]->_value('success')) }
sub waitsuccess { return _winner($_[0]->_value('waitsuccess', $_[1] // ())) }

# URL => STATUS pairs, in order of request.
sub shortinfo { return map { split / /, $_, 2 } $_[0]->_ask('shortinfo') }

# NAME => VALUE pairs.
sub info { return map { split /: ?/, $_, 2 } $_[0]->_ask(_command('info', $_[1])) }

# The page as UTF-8 text.
sub show { return join '', map { "$_\n" } $_[0]->_ask(_command('show', $_[1])) }

sub raw {
    my ($self, $url) = @_;
    $self->_send(_command('raw', $url));
    my $first = _line($self->{socket});
    if ($first !~ /\A\d+\z/) {
        _line($self->{socket});
        croak $first;
    }
    read($self->{socket}, my $body, $first);
    $self->_reply;
    return $body;
}

sub bye { my ($self) = @_; $self->_ask('bye'); close $self->{socket}; return }

sub _winner  { return $_[0] eq 'no' ? undef : $_[0] }
sub _command { return join ' ', map { _word($_) } @_ }
sub _value   { my $self = shift; return ($self->_ask(_command(@_)))[0] }
sub _ask     { my ($self, $request) = @_; $self->_send($request); return $self->_reply }

sub _send {
    my ($self, $request) = @_;
    croak "a request can't end in a space and +" if $request =~ / \+\z/;
    local ($\, $SIG{PIPE}) = (undef, 'IGNORE');
    print { $self->{socket} } encode('UTF-8', "$request\n")
        or croak "the mhs server closed the connection: $!";
    return;
}

sub _reply {
    my ($self) = @_;
    my @lines;
    while ((my $line = _line($self->{socket})) ne '-Ok-') {
        croak $lines[0] // $self->_value('why') if $line eq '-Error-';
        push @lines, $line;
    }
    return @lines;
}

sub _open {
    my ($host, $port) = @_;
    my $socket = IO::Socket::IP->new(PeerHost => $host, PeerPort => $port)
        or croak "no mhs server at $host:$port ($@); start one with mhs-server";
    binmode $socket;
    return $socket;
}

sub _line {
    my ($socket) = @_;
    local $/ = "\n";
    my $line = readline $socket;
    croak 'the mhs server closed the connection' unless defined $line && chomp $line;
    return decode('UTF-8', $line);
}

# These two keep an argument from being read as a further argument or command.
sub _word {
    my ($word) = @_;
    croak 'a URL or login must be one word; write a space as %20' if ($word // '') !~ /\A\S+\z/a;
    return $word;
}

sub _text {
    my ($text) = @_;
    croak 'an argument has a line break' if $text =~ /[\r\n]/;
    return $text;
}

1;
