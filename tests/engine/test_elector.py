import random
from contextlib import closing

from mhs.limits import single_flight
from mhs.limits.messages import FlightEnd, Join, Lead, Withdraw
from mhs.net.loop import Loop


def test_the_oldest_outcomes_give_way_and_the_latest_come_back_whole(monkeypatch):
    monkeypatch.setattr(single_flight, "_MOST_KEPT", 100_000)
    chance, heard = random.Random(0), []
    with closing(Loop()) as loop:
        elector = single_flight.Elector(loop)
        for number in range(200):
            texts = ["", f"# \N{SNOWMAN}\nDisallow: /{chance.randbytes(50).hex()}\n" * 100]
            elector.receive(heard.append, FlightEnd(f"site {number}", texts, 60))
        for number in 199, 150, 0:
            elector.receive(heard.append, Join(f"site {number}"))
    assert heard[0].texts == texts
    assert isinstance(heard[1], FlightEnd)  # unpacked, only eight would fit
    assert isinstance(heard[2], Lead)


def test_an_outcome_that_is_withdrawn_is_given_to_nobody():
    heard = []
    with closing(Loop()) as loop:
        elector = single_flight.Elector(loop)
        for message in FlightEnd("page", ["a"], 60), Join("page"), Withdraw("page"), Join("page"):
            elector.receive(heard.append, message)
    assert list(map(type, heard)) == [FlightEnd, Lead]
