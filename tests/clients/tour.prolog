% Uses every command and prints what it sees, for test_clients.py.
:- use_module('../../clients/prolog/mhs').
:- initialization(main, main).

saw(Name, Values) :- atomic_list_concat(Values, ' ', Text), format("~w=~w~c", [Name, Text, 0]).

refused(Name, Goal) :-
    catch(Goal, error(Error, _), true),
    (   Error = mhs_error(Reason) -> saw(Name, ['server:', Reason]) ; saw(Name, [client]) ).

main([PortText, Base]) :-
    set_stream(user_output, encoding(utf8)),
    atom_number(PortText, Port),
    maplist(atom_concat(Base),
            ['/page/\u00e9', '/binary', '/stall', '/status/404', '/echo', '/basic/ada/two%20words'],
            [Page, Binary, Stall, Missing, Echo, Secret]),
    mhs_connect('127.0.0.1', Port, sesame, S),
    mhs_mode(S, all),
    \+ mhs_success(S, _), saw(nothing, [none]),
    mhs_get(S, Stall),
    \+ mhs_waitsuccess(S, 0.01, _), saw(impatient, [none]),
    mhs_get(S, Page, 20.5),
    mhs_waitsuccess(S, Winner), saw(winner, [Winner]),
    mhs_success(S, Success), saw(success, [Success]),
    maplist(mhs_get(S), [Binary, Missing]),
    mhs_authget(S, Secret, 0, ada, "two words"),
    mhs_post(S, Echo, 0, [name="Zo\u00eb & co", empty='', language='C++']),
    once((repeat, sleep(0.005), mhs_more(S, 1))),
    mhs_stacksize(S, N1), mhs_available(S, N2), mhs_more(S, N3), saw(counts, [N1, N2, N3]),
    maplist(mhs_poud(S), [Stall, Page], Pouds), saw(poud, Pouds),
    maplist(mhs_size(S), [Stall, Binary], Sizes), saw(size, Sizes),
    mhs_accessrate(S, Stall, Rate), mhs_accesstrend(S, Stall, Trend), saw(rate, [Rate, Trend]),
    mhs_kill(S, Stall),
    mhs_stack(S, Stack), saw(stack, Stack),
    mhs_expected(S, Expected), saw(expected, Expected),
    mhs_shortinfo(S, Pages), memberchk(Missing-error(Code), Pages), saw(shortinfo, ['Error', Code]),
    \+ mhs_status(S, Page, timeout), mhs_status(S, Page, Status), saw(status, [Status]),
    mhs_info(S, Page, Info), memberchk(state-State, Info), saw(info, [State]),
    mhs_show(S, Page, Text), saw(show, [Text]),
    mhs_show(S, Binary, _),
    mhs_raw(S, Binary, Bytes), base64_encoded(Bytes, Raw, [encoding(iso_latin_1)]), saw(raw, [Raw]),
    mhs_show(S, Secret, Welcome), saw(secret, [Welcome]),
    mhs_show(S, Echo, Echoed), saw(echo, [Echoed]),
    refused(show_error, mhs_show(S, Missing, _)),
    refused(raw_error, mhs_raw(S, Missing, _)),
    refused(get_error, mhs_get(S, Stall, -1)),
    refused(two_lines, mhs_status(S, 'a\nbye', _)),
    refused(open_end, mhs_post(S, Echo, 0, [a='b +'])),
    mhs_help(S, All), mhs_help(S, get, One), length(All, L1), length(One, L2),
    L1 > L2, saw(help, [true]),
    mhs_version(S, [Version|_]), saw(version, [Version]),
    mhs_bye(S).
