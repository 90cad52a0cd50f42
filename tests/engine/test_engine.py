"""The engine's books: one result for each request, and nothing left behind."""

import gc
import random
import sys
from collections import Counter

import pytest

from mhs.request import Options
from tests.support import content, wait_for

SIZES = [0, 100, 40_000, 700_000]
TWISTS = [{}, {}, {"encoding": "gzip"}, {"chunked": 1}, {"close": 1}, {"delay": 0.02}]
TWISTS += [{"fault": "reset"}, {"fault": "cut", "after": 30_000}, {"status": 503}]
OPTIONS = [Options(), Options(retries=2), Options(deadline=0.02), Options(timeout=0.01, retries=1)]
OPTIONS += [Options(body=b"x"), Options(cookies=True), Options(max_body=50_000)]


class Caller:
    """A client that asks, cancels, stops reading and leaves at random, also from callbacks."""

    def __init__(self, rig, urls, dice):
        self.channel = rig.channel()
        self.urls, self.dice = urls, dice
        self.jobs, self.chunks, self.outcomes = {}, {}, Counter()

    def act(self):
        dice, tag = self.dice, object()
        roll, options = dice.random(), dice.choice(OPTIONS)
        if roll < 0.6:
            url, stream = dice.choice(list(self.urls)), dice.choice([self, None])
            self.jobs[tag] = self.channel.fetch(url, self.done, tag, options, stream)
        elif roll < 0.7:
            mirrors, hedge = dice.sample(list(self.urls), 3), dice.choice([None, 0.002])
            self.jobs[tag] = self.channel.first(mirrors, self.done, tag, options, hedge)
        elif roll < 0.8:
            self.channel.set_paused(dice.random() < 0.4)
        elif roll < 0.9 and self.jobs:
            self.jobs.pop(dice.choice(list(self.jobs))).cancel()
        for job in self.jobs.values():
            progress = job.progress()
            assert progress.total is None or progress.received <= progress.total

    def leave(self):
        self.channel.close()
        self.jobs.clear()

    def begin(self, tag, head):
        assert tag in self.jobs
        self.chunks[tag] = []

    def chunk(self, tag, data):
        assert tag in self.jobs
        self.chunks[tag].append(data)
        if self.dice.random() < 0.2:
            self.act()

    def done(self, tag, result, body):
        del self.jobs[tag]
        self.outcomes[result.error] += 1
        if result.ok:
            received = b"".join([*self.chunks.pop(tag, ()), *(body or ()), result.body])
            assert received == self.urls[result.url]
        if self.dice.random() < 0.3:
            self.act()


@pytest.mark.parametrize("seed", range(4))
def test_random_use_leaves_nothing_behind(make_engine, origin, make_origin, closed_port, seed):
    dice, other = random.Random(seed), make_origin("127.0.0.2")
    urls = {"no url": None, f"http://127.0.0.1:{closed_port}/": None}
    for n in range(40):
        size = dice.choice(SIZES)
        url = dice.choice([origin, other]).url(f"/bytes/{size}", seed=n, **dice.choice(TWISTS))
        urls[origin.url("/redirect", to=url) if n % 4 == 0 else url] = content(size, n)
    settings = {"max_transfers": 8, "per_host": seed % 2 * 3, "retry_delay": 0, "max_memory": 10**6}
    # With so many refusals, adapting may rightly slow down to a few requests a minute.
    rig = make_engine(**settings, adapt=False)
    engine, callers = rig.engine, [Caller(rig, urls, dice) for _ in range(3)]
    gone = []
    for step in range(300):
        dice.choice(callers).act()
        if step % 70 == 69:
            gone.append(callers.pop(0))
            gone[-1].leave()
            callers.append(Caller(rig, urls, dice))
        rig.loop.run_once(0.001)
        assert engine.queue.running == len(engine.running) <= 8

    def all_have_ended():
        for caller in callers:
            caller.channel.set_paused(False)
        return not any(caller.jobs for caller in callers)

    rig.run_until(all_have_ended)
    outcomes = sum((caller.outcomes for caller in gone + callers), Counter())
    assert outcomes[None] > 10 and "internal" not in outcomes
    assert (engine.account.pages, engine.account.pinned_bytes) == (0, 0)
    assert (engine.queue.running, engine.running) == (0, {})
    assert (engine.store.in_memory, engine.store.on_disk) == (0, 0)


def test_memory_stays_flat_without_the_collector(embed, make_nginx, tmp_path, closed_port):
    """An instance seldom collects cycles, so a request must free all of its own by itself."""
    (tmp_path / "page").write_bytes(bytes(1000))
    nginx = make_nginx(
        tmp_path, "access_log off; gzip on; gzip_types *; rewrite /r /page redirect;"
    )
    client = embed(timeout=100, per_host=50, retry_delay=0)
    urls = [nginx.url("page")] * 20 + [nginx.url("r"), "bad", f"http://127.0.0.1:{closed_port}/"]

    def blocks_after_a_round():
        for options in ({}, {"cookies": True}, {"auth": ("a", "b")}, {"retries": 1}):
            assert sum(page.ok for page in client.fetch_all(urls * 25, 20, **options)) == 21 * 25
        for _ in range(50):
            assert client.first(urls[:3], hedge=0.001).ok
        return sys.getallocatedblocks()

    gc.disable()
    try:
        counts = [blocks_after_a_round() for _ in range(3)]
    finally:
        gc.enable()
    assert counts[2] - counts[1] < 1500


def test_received_bytes_are_counted_while_a_transfer_runs(make_engine, origin):
    gate, rig = origin.gate(1000, after=600), make_engine()
    transfer = rig.channel().fetch(gate.url, rig.keep)
    rig.run_until(lambda: transfer.progress().received == 600)
    assert rig.engine.stats.counters()["bytes"] == 600
    transfer.cancel()
    assert rig.engine.stats.counters()["bytes"] == 600


@pytest.mark.parametrize("selector", ["selectors2", "stdlib"])
def test_a_burst_is_served_over_several_turns_while_its_sockets_change_hands(
    make_engine, origin, selector
):
    gate, answered, rig = origin.gate(), [], make_engine(selector=selector)

    def answer(exchange):
        gate.hold(exchange)
        exchange.reply(200, "old")
        answered.append(exchange)

    url, fetch = origin.route("/burst", answer), rig.channel().fetch
    transfers = [fetch(url, rig.keep, n) for n in range(300)]
    rig.run_until(lambda: len(gate.arrived) == 300)
    gate.release()
    wait_for(lambda: len(answered) == 300)
    rig.loop.run_once()
    assert 0 < len(rig.results) < 150
    # These sockets wait for their turn. They are closed, and their numbers used again.
    replaced = [n for n in range(300) if n not in rig.results][::2]
    for n in replaced:
        transfers[n].cancel()
        fetch(origin.url(host="localhost"), rig.keep, n)
    rig.run_until(lambda: len(rig.results) == 300)
    bodies = {n: page.error or page.body for n, page in rig.results.items()}
    assert bodies == {n: b"ok" if n in replaced else b"old" for n in range(300)}
