:- module(mhs,
          [ mhs_connect/3, mhs_connect/4, mhs_close/1, mhs_bye/1, mhs_mode/2,
            mhs_get/2, mhs_get/3, mhs_post/4, mhs_authget/5, mhs_kill/2,
            mhs_status/3, mhs_info/3, mhs_show/3, mhs_raw/3,
            mhs_shortinfo/2, mhs_stack/2, mhs_expected/2,
            mhs_stacksize/2, mhs_available/2, mhs_more/2,
            mhs_success/2, mhs_waitsuccess/2, mhs_waitsuccess/3,
            mhs_accessrate/3, mhs_accesstrend/3, mhs_poud/3, mhs_size/3,
            mhs_help/2, mhs_help/3, mhs_version/2
          ]).
:- use_module(library(apply)).
:- use_module(library(socket)).
:- use_module(library(utf8)).

/** <module> A session with an mhs server

docs/protocol.md explains each command. Text goes in as atoms or strings. URLs and statuses come
back as atoms, pages and other lines as strings. An answer of -Error- throws
error(mhs_error(Reason), _).
*/

:- multifile prolog:error_message//1.
prolog:error_message(mhs_error(Reason)) --> [ '~w'-[Reason] ].

%!  mhs_connect(+Host, +UserPort, -Session) is det.
%!  mhs_connect(+Host, +UserPort, +Token, -Session) is det.
mhs_connect(Host, UserPort, S)        :- connect(Host, UserPort, [], S).
mhs_connect(Host, UserPort, Token, S) :- connect(Host, UserPort, [auth, Token], S).

connect(Host, UserPort, Auth, S) :-
    request(Auth, Greeting),
    setup_call_cleanup(open_port(Host, UserPort, Scheduler),
                       ( send(Scheduler, Greeting), line(Scheduler, Line) ),
                       mhs_close(Scheduler)),
    (   number_string(Port, Line)
    ->  open_port(Host, Port, S)
    ;   raise("~w:~w named no instance: ~w", [Host, UserPort, Line])
    ),
    catch(( reply(S, _), ( Auth == [] -> true ; ask(S, Auth, _) ) ),
          Error,
          ( mhs_close(S), throw(Error) )).

mhs_close(S) :- close(S, [force(true)]).
mhs_bye(S)   :- call_cleanup(ask(S, [bye], _), mhs_close(S)).

mhs_mode(S, Mode) :- ask(S, [mode, Mode], _).
mhs_kill(S, URL)  :- ask(S, [kill, URL], _).

mhs_get(S, URL)          :- ask(S, [get, URL], _).
mhs_get(S, URL, Timeout) :- ask(S, [get, URL, Timeout], _).

%!  mhs_post(+Session, +URL, +Timeout, +Fields:list(Name=Value)) is det.
mhs_post(S, URL, Timeout, Fields) :-
    request([get, URL, Timeout], First),
    maplist(field, Fields, Lines),
    atomic_list_concat([First|Lines], ' +\n', Request),
    send(S, Request),
    reply(S, _).

mhs_authget(S, URL, Timeout, Login, Password) :-
    ask(S, [authget, URL, Timeout, Login, text(Password)], _).

%!  mhs_status(+Session, +URL, ?Status) is semidet.
%   Status is connecting, connected, receiving, received, timeout or error(Code).
mhs_status(S, URL, Status) :- ask(S, [status, URL], [Line]), status(Line, Status).

%!  mhs_info(+Session, +URL, -Pairs:list(Name-Value)) is det.
mhs_info(S, URL, Pairs) :- ask(S, [info, URL], Lines), maplist(pair(":"), Lines, Pairs).

%!  mhs_shortinfo(+Session, -Pairs:list(URL-Status)) is det.
mhs_shortinfo(S, Pairs) :- ask(S, [shortinfo], Lines), maplist(page, Lines, Pairs).

%!  mhs_show(+Session, +URL, -Text:string) is det.
mhs_show(S, URL, Text) :-
    ask(S, [show, URL], Lines),
    with_output_to(string(Text), maplist(writeln, Lines)).

%!  mhs_raw(+Session, +URL, -Bytes:string) is det.
%   Each character of Bytes is one byte of the page.
mhs_raw(S, URL, Bytes) :-
    request([raw, URL], Request),
    send(S, Request),
    line(S, First),
    (   number_string(Count, First)
    ->  read_string(S, Count, Body), reply(S, _), Bytes = Body
    ;   line(S, _), raise("~w", [First])
    ).

mhs_stack(S, URLs)    :- ask(S, [stack], Lines), maplist(atom_string, URLs, Lines).
mhs_expected(S, URLs) :- ask(S, [expected], Lines), maplist(atom_string, URLs, Lines).

mhs_stacksize(S, N)       :- ask_number(S, [stacksize], N).
mhs_available(S, N)       :- ask_number(S, [available], N).
mhs_more(S, N)            :- ask_number(S, [more], N).
mhs_accessrate(S, URL, N) :- ask_number(S, [accessrate, URL], N).
mhs_poud(S, URL, N)       :- ask_number(S, [poud, URL], N).
mhs_size(S, URL, N)       :- ask_number(S, [size, URL], N).

mhs_accesstrend(S, URL, Trend) :- ask(S, [accesstrend, URL], [Line]), atom_string(Trend, Line).

%!  mhs_success(+Session, -URL) is semidet.
%   Fails when no page is received, as do the two that wait.
mhs_success(S, URL)              :- ask_winner(S, [success], URL).
mhs_waitsuccess(S, URL)          :- ask_winner(S, [waitsuccess], URL).
mhs_waitsuccess(S, Timeout, URL) :- ask_winner(S, [waitsuccess, Timeout], URL).

mhs_help(S, Lines)          :- ask(S, [help], Lines).
mhs_help(S, Command, Lines) :- ask(S, [help, Command], Lines).
mhs_version(S, Lines)       :- ask(S, [version], Lines).

ask_number(S, Words, N)   :- ask(S, Words, [Line]), number_string(N, Line).
ask_winner(S, Words, URL) :- ask(S, Words, [Line]), Line \== "no", atom_string(URL, Line).

% The whole reply is read before it is unified, so a failed match leaves the session in step.
ask(S, Words, Lines) :- request(Words, Request), send(S, Request), reply(S, Read), Lines = Read.

request(Words, Request) :- maplist(argument, Words, Atoms), atomic_list_concat(Atoms, ' ', Request).

% No argument may be read as a further argument or command.
argument(text(Text), Text) :- !,
    (   contains(Text, ['\n', '\r']) -> domain_error(one_line, Text) ; true ).
argument(Word, Word) :-
    (   ( atom_length(Word, 0) ; contains(Word, [' ', '\t', '\n', '\r']) )
    ->  domain_error(one_word, Word)
    ;   true
    ).

field(Name=Value, Line) :-
    (   contains(Name, [=]) -> domain_error(field_name, Name) ; true ),
    atomic_list_concat([Name, =, Value], Text),
    argument(text(Text), Line).

contains(Text, Chars) :- member(Char, Chars), sub_atom(Text, _, _, _, Char), !.

send(S, Request) :-
    (   sub_atom(Request, _, _, 0, ' +') -> domain_error(no_final_plus, Request) ; true ),
    string_bytes(Request, Bytes, utf8),
    format(S, "~s\n", [Bytes]),
    flush_output(S).

reply(S, Lines) :-
    lines(S, Lines, End),
    (   End == "-Ok-"
    ->  true
    ;   ( Lines = [Reason|_] -> true ; ask(S, [why], [Reason]) ),
        raise("~w", [Reason])
    ).

lines(S, Lines, End) :-
    line(S, Line),
    (   memberchk(Line, ["-Ok-", "-Error-"])
    ->  Lines = [], End = Line
    ;   Lines = [Line|Rest], lines(S, Rest, End)
    ).

% A line that isn't UTF-8 is read as Latin-1.
line(S, Line) :-
    get_byte(S, Byte),
    bytes(Byte, S, Bytes),
    (   phrase(utf8_codes(Codes), Bytes), maplist(unicode, Codes)
    ->  string_codes(Line, Codes)
    ;   string_codes(Line, Bytes)
    ).

unicode(Code) :- Code =< 0x10FFFF, \+ between(0xD800, 0xDFFF, Code).

bytes(-1, _, _) :- !, raise("the mhs server closed the connection", []).
bytes(0'\n, _, []) :- !.
bytes(Byte, S, [Byte|Bytes]) :- get_byte(S, Next), bytes(Next, S, Bytes).

pair(Separator, Line, Name-Value) :-
    once(sub_string(Line, Before, _, After, Separator)),
    sub_atom(Line, 0, Before, _, Name),
    sub_string(Line, _, After, 0, Rest),
    (   string_concat(" ", Value, Rest) -> true ; Value = Rest ).

page(Line, URL-Status) :- pair(" ", Line, URL-Text), status(Text, Status).

status(Text, Status) :-
    (   string_concat("Error ", Digits, Text)
    ->  number_string(Code, Digits), Status = error(Code)
    ;   atom_string(Atom, Text), Status = Atom
    ).

open_port(Host, Port, Stream) :-
    catch(tcp_connect(Host:Port, Stream, [bypass_proxy(true), nodelay(true)]),
          error(socket_error(_, Why), _),
          raise("no mhs server at ~w:~w (~w); start one with mhs-server", [Host, Port, Why])).

raise(Format, Arguments) :-
    format(string(Reason), Format, Arguments),
    throw(error(mhs_error(Reason), _)).
