"""Named clients' turns, counted on the fake clock of test_broker.py."""

from collections import Counter

import pytest

from mhs.config import Config
from mhs.engine.queue_records import ClientQueue, Identity, Terms
from mhs.http import urls
from tests.engine import test_broker
from tests.engine.test_broker import Job, World

SECONDS = 30


class Team(World):
    """Each connection keeps a number of requests under way, until the time is up."""

    def __init__(self, shares, engines=2, capacity=1000, **limits):
        config = Config().overridden(limits)
        super().__init__(0, engines, config, capacity, lambda name: shares.get(name, 1))
        self.shares, self.served = shares, Counter()

    def connect(self, name, engine, window=20, seconds=0.1, host="10.0.0.1", terms=None, begin=0):
        client, engine = ClientQueue(), self.engines[engine]
        client.identity, client.party, client.weight = (
            Identity(name),
            name,
            self.shares.get(name, 1),
        )
        origin = urls.parse(f"http://{host}/")[1]

        def submit():
            if self.loop.now < SECONDS:
                job = Job(host, seconds * (0.5 + self.random.random()))
                job.on_end = ended
                engine.jobs.add(job)
                job.queue = engine.queue.add(job, client, origin, terms=terms)

        def ended():
            self.served[name] += SECONDS / 3 < self.loop.now < SECONDS
            self.loop.call_later(0.002, submit)

        for _ in range(window):
            self.loop.call_at(begin, submit)

    def check_shares(self, tolerance=0.1):
        self.loop.run()
        self.check_at_rest()
        each = {name: count / self.shares.get(name, 1) for name, count in self.served.items()}
        assert min(each.values()) >= max(5, (1 - tolerance) * max(each.values())), self.served


@pytest.fixture(autouse=True)
def quick_messages(monkeypatch):
    monkeypatch.setattr(test_broker, "LATEST_MESSAGE", 0.004)
    monkeypatch.setattr(test_broker, "LIMITS", {})


LIMITS = [{"per_host": n} for n in (1, 2, 3, 4, 10)] + [{"per_host_rate": n} for n in (10, 60)]


@pytest.mark.slow
@pytest.mark.parametrize("limit", LIMITS, ids=str)
@pytest.mark.parametrize("shares", [{}, {"a": 2}, {"c": 2}, {"a": 5, "b": 2}], ids=str)
def test_shares_go_by_client_however_many_connections_it_has(limit, shares):
    team = Team(shares, **limit)
    team.connect("a", 0), team.connect("b", 1)
    for number in range(8):
        team.connect("c", number % 2)
    team.check_shares()


@pytest.mark.parametrize("limit", LIMITS, ids=str)
@pytest.mark.parametrize("engine", [0, 1])
def test_of_two_clients_one_gets_double(limit, engine):
    team = Team({"a": 2}, **limit)
    team.connect("a", 0), team.connect("b", engine)
    team.check_shares()


@pytest.mark.parametrize("limit", [{"per_host": 1}, {"per_host_rate": 10}], ids=str)
def test_clients_that_send_one_request_at_a_time_get_their_share(limit):
    team = Team({}, **limit)
    team.connect("a", 0, window=1), team.connect("b", 1, window=1)
    for number in range(8):
        team.connect("c", number % 2, window=1)
    team.check_shares()


def test_other_credentials_for_each_request_gain_nothing():
    team = Team({}, per_host=4)
    team.connect("a", 0)
    for number in range(60):
        team.connect("b", number % 2, window=2, terms=Terms(credentials=str(number)))
    team.check_shares()


@pytest.mark.slow
def test_a_share_holds_among_many_clients():
    team = Team({"0": 2, "1": 4}, per_host=10)
    for number in range(60):
        team.connect(str(number), number % 2, window=4)
    team.check_shares()


def test_a_late_client_gets_its_share_and_no_more():
    team = Team({}, per_host_rate=20)
    team.connect("a", 0), team.connect("b", 1), team.connect("c", 1, begin=SECONDS / 3 - 1)
    team.check_shares()


@pytest.mark.parametrize("per_host", [3, 4])
def test_long_transfers_do_not_come_to_hold_every_slot(per_host):
    team = Team({}, per_host=per_host)
    team.connect("a", 0, seconds=3), team.connect("b", 1, seconds=3), team.connect("quick", 0)
    team.loop.run()
    assert team.served["quick"] > 0.85 * (SECONDS * 2 / 3) / 0.1


@pytest.mark.parametrize("capacity", [6, 320])  # the larger keeps a reserve
@pytest.mark.parametrize("shares", [{}, {"a": 2}], ids=str)
def test_max_transfers_is_shared_by_client_too(capacity, shares):
    team = Team(shares, engines=1, capacity=capacity)
    seconds = capacity / 60
    for name in "ab" + 8 * "c":
        team.connect(name, 0, window=capacity, seconds=seconds)
    team.check_shares()
