"""The ledger of quotas and several engines' leases, on a fake clock with late messages."""

import random
from dataclasses import replace

import pytest

from mhs.config import ClientSettings
from mhs.config.clients import QuotaSetting
from mhs.limits.client_lease import QuotaLease
from mhs.limits.client_ledger import ClientLedger
from tests.engine.test_broker import FakeLoop

KEY = "quota_requests"


class Books:
    def __init__(self, amount, seconds=1000, engines=3, seed=0):
        self.loop, self.random = FakeLoop(), random.Random(seed)
        self.client = ClientSettings("a", quota_requests=QuotaSetting(amount, seconds, "a quota"))
        self.ledger = ClientLedger(self.loop, lambda name: self.client)
        self.messages = self.served = self.refused = 0
        self.leases = [self._lease() for _ in range(engines)]

    def _lease(self):
        member = self._pipe(lambda message: lease.receive(message))
        to_ledger = self._pipe(lambda report: self.ledger.receive(member, report))
        lease = QuotaLease(self.loop, to_ledger, "a", KEY, price=1)
        lease.configure(self.client.quota_requests)
        return lease

    def _pipe(self, receive):
        last = 0.0

        def send(message):
            nonlocal last
            self.messages += 1
            last = max(last, self.loop.now + self.random.random() * 0.02)
            self.loop.call_at(last, receive, message)

        return send

    def ask(self, count, over):
        """So many requests within that time, at any of the engines."""
        for _ in range(count):
            self.loop.call_later(self.random.random() * over, self._ask_once)
        self.loop.run()

    def _ask_once(self):
        def heard(refusal):
            self.served += not refusal
            self.refused += bool(refusal)

        lease = self.random.choice(self.leases)
        if lease.take():
            heard(None)
        else:
            lease.wait(heard)

    def reload(self, quota):
        self.client = replace(self.client, quota_requests=quota)
        for lease in self.leases:
            lease.configure(quota)
        self.ledger.reconsider()


@pytest.mark.parametrize("amount", [1, 7, 300])
def test_a_client_gets_exactly_its_quota_in_each_period(amount):
    for seed in range(20):
        books = Books(amount, engines=1 + seed % 4, seed=seed)
        for period in 1, 2:
            books.ask(amount + 50, over=books.random.choice([0, 0.1, 5]))
            assert (books.served, books.refused) == (period * amount, period * 50)
            assert books.ledger.left("a", KEY).left == 0
            books.loop.now += 1001
            assert books.ledger.left("a", KEY) == (amount, amount, None)


def test_requests_cost_no_message_each():
    books = Books(100_000)
    books.ask(20_000, over=100)
    assert books.served == 20_000
    assert books.messages < 60
    for lease in books.leases:
        lease.report()
    books.loop.run()
    assert books.ledger.left("a", KEY).left == 80_000


def test_a_reload_keeps_the_count_and_changes_the_limit():
    books = Books(1000)
    books.ask(100, over=1)
    books.reload(QuotaSetting(150, 1000, "less"))
    books.ask(100, over=1)
    assert books.served == 150
    books.reload(None)
    books.ask(100, over=1)
    assert books.served == 250
    books.reload(QuotaSetting(160, 1000, "again"))
    books.ask(100, over=1)
    assert books.served == 260
