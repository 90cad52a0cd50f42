% Races mirrors and prints the winner's URL and size.
:- use_module(mhs).
:- initialization(main, main).

main([Host, PortText, URL|URLs]) :-
    atom_number(PortText, Port),
    !,
    catch(setup_call_cleanup(mhs_connect(Host, Port, S), race(S, [URL|URLs]), mhs_close(S)),
          error(mhs_error(Reason), _),
          quit(1, Reason)).
main(_) :-
    quit(2, 'usage: swipl race.pl HOST PORT URL...').

race(S, URLs) :-
    mhs_mode(S, one),
    forall(member(URL, URLs), mhs_get(S, URL, 30)),
    (   mhs_waitsuccess(S, Winner)
    ->  mhs_size(S, Winner, Size),
        format("~w won with ~d bytes~n", [Winner, Size])
    ;   quit(1, 'no mirror has the page')
    ).

quit(Status, Message) :-
    format(user_error, "~w~n", [Message]),
    halt(Status).
