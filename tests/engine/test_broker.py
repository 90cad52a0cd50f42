"""The broker and several engines' queues, simulated on a fake clock with late messages."""

import heapq
import itertools
import math
import random
from collections import Counter, defaultdict
from functools import partial

import pytest

from mhs.config import Config, HostRule
from mhs.engine.queue import FairQueue
from mhs.engine.queue_records import ClientQueue
from mhs.http import urls
from mhs.limits.broker import Broker
from mhs.limits.messages import Feedback, Lane
from mhs.net.loop import TIME_SLICE

LIMITS = {"10.0.0.1": (1, 0), "10.0.0.2": (5, 0), "10.0.0.3": (0, 40), "10.0.0.4": (3, 200)}
LIMITS |= {"10.0.0.5": (0, 0)}
CONFIG = Config(hosts=tuple(HostRule(host, *limits) for host, limits in LIMITS.items()))
LATEST_MESSAGE = 0.02
LEASE = 0.05


class FakeTimer:
    def __init__(self, when, action):
        self.when, self.action = when, action

    def cancel(self):
        self.action = None


class FakeLoop:
    time_slice = TIME_SLICE

    def __init__(self):
        self.now = 0.0
        self._timers = []
        self._order = itertools.count()

    def call_at(self, when, callback, *args):
        timer = FakeTimer(when, partial(callback, *args))
        heapq.heappush(self._timers, (when, next(self._order), timer))
        return timer

    def call_later(self, delay, callback, *args):
        return self.call_at(self.now + delay, callback, *args)

    def deadline(self):
        return math.inf

    def call_soon(self, callback):
        self.call_later(0, callback)

    def run(self):
        """Until nothing is left to do, which must come about."""
        for _ in range(200_000):
            if not self._timers:
                return
            when, _, timer = heapq.heappop(self._timers)
            if timer.action:
                self.now = max(self.now + 1e-7, when)
                timer.action()
        raise AssertionError("it never comes to rest")


class Job:
    def __init__(self, host, seconds):
        self.host, self.seconds = host, seconds
        self.queue = self.started = None
        self.on_end = lambda: None


class FakeEngine:
    """A real queue whose transfers only take time."""

    def __init__(self, world, capacity):
        self.world, self.alive = world, True
        self.running, self.jobs = Counter(), set()
        self.shares = [ClientQueue() for _ in range(10)]
        to_broker = self._pipe(lambda message: world.broker.receive(self.member, message))
        self.queue = FairQueue(world.loop, world.config, capacity, 34, to_broker, None, self._start)
        self.member = self._pipe(self.queue.receive)
        world.broker.attach(self.member)

    def _pipe(self, receive):
        loop, last = self.world.loop, 0.0

        def send(message):
            nonlocal last
            self.world.messages += 1
            last = max(last, loop.now + self.world.random.random() ** 3 * LATEST_MESSAGE)
            loop.call_at(last, lambda: self.alive and receive(message))

        return send

    def submit(self, job, share=0):
        self.jobs.add(job)
        job.queue = self.queue.add(job, self.shares[share], urls.parse(f"http://{job.host}/")[1])

    def cancel(self, job):
        if job in self.jobs and job.started is None:
            self.jobs.remove(job)
            self.queue.withdraw(job, job.queue)

    def kill(self):
        self.alive = False
        self.world.engines.remove(self)
        self.world.loop.call_later(LATEST_MESSAGE, self.world.broker.detach, self.member)

    def _start(self, queue, count):
        for _ in range(count):
            job, _ = queue.waiting.popitem(False)
            job.started = self.world.loop.now
            self.running[job.host] += 1
            if self.alive:
                self.world.note_start(job.host)
            self.world.loop.call_later(job.seconds, self._end, job, queue)

    def _end(self, job, queue):
        self.running[job.host] -= 1
        self.jobs.remove(job)
        self.queue.release(queue)
        job.on_end()


class World:
    def __init__(self, seed, engines, config=CONFIG, capacity=16, share_of=lambda name: 1):
        self.config, self.messages = config, 0
        self.random = random.Random(seed)
        self.loop = FakeLoop()
        self.broker = Broker(self.loop, config.host_limits, share_of)
        self.starts = defaultdict(list)
        self.engines = [FakeEngine(self, capacity) for _ in range(engines)]

    def note_start(self, host):
        self.starts[host].append(self.loop.now)
        most = self.config.host_limits(host)[0]
        assert not most or sum(engine.running[host] for engine in self.engines) <= most

    def do_something(self):
        choice, engine = self.random.choice, self.random.choice(self.engines)
        host, dice = choice(list(LIMITS)), self.random.random()
        if dice < 0.04:
            engine.kill()
            self.engines.append(FakeEngine(self, 16))
        elif dice < 0.1:
            pause = {"patience": 2, "retry_after": choice([0.01, 0.5])}
            news = Feedback(Lane(host, 80), self.loop.now, self.loop.now, 1, "status 503", **pause)
            engine.queue.leases.send_feedback(news)
        else:
            share, seconds = choice([0, 1]), choice([0.001, 0.02, 0.3])
            for _ in range(choice([1, 1, 3, 25])):
                engine.submit(job := Job(host, seconds * self.random.random()), share)
                if dice > 0.8:
                    self.loop.call_later(self.random.random() / 10, engine.cancel, job)

    def check_at_rest(self):
        for engine in self.engines:
            assert not engine.jobs
            assert not engine.queue.running and not engine.queue.leases._hosts
            assert not any(share.origins or share.shares or share.ready for share in engine.shares)
        assert not self.broker._accounts and not self.broker._learned
        for host, (_, rate) in LIMITS.items():
            # A start may be used as late as its message and its lease allow.
            slack = max(1, rate * LEASE) + rate * (LEASE + LATEST_MESSAGE)
            lowest = float("inf")
            for count, when in enumerate(self.starts[host] if rate else ()):
                lowest = min(lowest, count - rate * when)
                assert count + 1 - rate * when - lowest <= slack + 1e-3


def test_limits_hold_everyone_is_served_and_nothing_is_left():
    for seed in range(40):
        print("seed", seed)
        world = World(seed, engines=1 + seed % 4)
        for _ in range(60):
            world.loop.call_at(world.random.random() * 4, world.do_something)
        world.loop.run()
        world.check_at_rest()
        assert sum(map(len, world.starts.values())) > 50


@pytest.mark.parametrize("host", LIMITS)
@pytest.mark.parametrize("engine", [0, 1])
def test_a_single_job_does_not_wait_behind_a_long_list(host, engine):
    world, single = World(0, engines=2), Job(host, 0.05)
    for _ in range(500):
        world.engines[0].submit(Job(host, 0.05))
    world.loop.call_at(0.3, world.engines[engine].submit, single, 1)
    world.loop.run()
    world.check_at_rest()
    assert single.started < 0.3 + 0.2


@pytest.mark.parametrize("engines", [1, 3])
@pytest.mark.parametrize(("host", "seconds"), [("10.0.0.2", 200 * 0.1 / 5), ("10.0.0.3", 200 / 40)])
def test_a_limit_is_used_to_the_full(engines, host, seconds):
    world = World(0, engines)
    for n in range(200):
        world.engines[n % engines].submit(Job(host, 0.1))
    world.loop.run()
    assert world.starts[host][-1] < 1.25 * seconds


@pytest.mark.parametrize(("hosts", "share"), [(1, 0), (1, 1), (400, 1)])
def test_neither_a_slow_host_nor_a_greedy_client_takes_every_slot(hosts, share):
    world, single = World(0, engines=1, capacity=320), Job("10.0.0.5", 0.05)
    for n in range(600):
        world.engines[0].submit(Job(f"10.1.{n % hosts // 200}.{n % hosts % 200}", 100))
    world.loop.call_at(1, world.engines[0].submit, single, share)
    world.loop.run()
    world.check_at_rest()
    assert single.started < 1.01


def test_a_rate_costs_nothing_until_it_binds():
    """Each host's one start must not lapse while its transfer waits for a slot."""
    world = World(0, engines=1, config=Config().overridden({"per_host_rate": 0.25}), capacity=10)
    for n in range(200):
        world.engines[0].submit(Job(f"10.0.1.{n}", 0.3))
    world.loop.run()
    assert max(map(max, world.starts.values())) < 200 / 10 * (0.3 + 2 * LATEST_MESSAGE)
    assert world.messages <= 3 * 200


def test_a_start_that_has_lapsed_is_not_lost():
    world = World(0, engines=1, config=Config().overridden({"per_host_rate": 0.1}))
    engine, cancelled, later = world.engines[0], Job("10.0.1.1", 1), Job("10.0.1.1", 1)
    engine.submit(cancelled)
    world.loop.call_at(1e-6, engine.cancel, cancelled)
    world.loop.call_at(1, engine.submit, later)
    world.loop.run()
    assert cancelled.started is None and later.started < 1.1


@pytest.mark.parametrize("per_host", [0, 2])
def test_engines_take_turns_at_a_rate_although_one_has_a_long_transfer(per_host):
    config = Config().overridden({"per_host_rate": 5, "per_host": per_host})
    world = World(0, engines=2, config=config)
    world.engines[0].submit(Job("10.0.1.1", 1000))
    lists = [[Job("10.0.1.1", 0.01) for _ in range(200)] for _ in world.engines]
    for engine, jobs in zip(world.engines, lists, strict=True):
        for job in jobs:
            engine.submit(job)
    world.loop.run()
    assert all(18 <= sum(job.started < 8 for job in jobs) <= 22 for jobs in lists)


@pytest.mark.parametrize("limit", [{"per_host_rate": 20}, {"per_host": 10}])
def test_a_client_gets_the_same_share_on_a_crowded_engine_as_on_its_own(limit):
    world = World(0, engines=2, config=Config().overridden(limit))
    places = [(0, 0), (1, 0), (1, 1), (1, 2), (1, 3)]
    lists = [[Job("10.0.1.1", 0.4 + n % 7 / 30) for n in range(300)] for _ in places]
    for (engine, share), jobs in zip(places, lists, strict=True):
        for job in jobs:
            world.engines[engine].submit(job, share)
    world.loop.run()
    counts = [sum(5 < job.started < 30 for job in jobs) for jobs in lists]
    assert max(counts) < 1.3 * min(counts), counts


def test_a_steady_client_keeps_its_lease_until_another_needs_it():
    world, late = World(0, engines=2), Job("10.0.0.1", 0.01)
    for n in range(200):
        world.loop.call_at(n / 10, world.engines[0].submit, Job("10.0.0.1", 0.01))
    messages = []
    world.loop.call_at(15, lambda: messages.append(world.messages))
    world.loop.call_at(15, world.engines[1].submit, late)
    world.loop.run()
    world.check_at_rest()
    assert messages == [2] and late.started < 15.2
