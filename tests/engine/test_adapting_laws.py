"""How the real queue and broker adapt to simulated sites, on a fake clock."""

import random

import pytest

from mhs.config import Config
from mhs.engine.queue import FairQueue
from mhs.engine.queue_records import ClientQueue, Terms
from mhs.http import urls
from mhs.limits import broker
from mhs.limits.learned import LearnedLimits
from mhs.limits.messages import Feedback, Lane
from tests.engine.test_broker import FakeLoop

ORIGIN = urls.parse("http://10.0.0.1/")[1]


class Visit:
    """Fetches `count` pages. `answer(visit, page)` gives the seconds, or None for a refusal."""

    def __init__(self, answer, count, gentle=True, attempts=12, patience=10, seed=0, per_host=16):
        self.loop, self.random = FakeLoop(), random.Random(seed)
        self.answer, self.attempts, self.patience = answer, attempts, patience
        self.open = self.refused = self.served = self.seconds = self.last_served = 0
        self.loads = []  # at each arrival
        config = Config().overridden({"per_host": per_host})
        self.queue = FairQueue(self.loop, config, 100, 34, None, None, self._start)
        self._client, self._terms = ClientQueue(), Terms(gentle=gentle)
        for page in range(count):
            self._add(page, 1)
        self.loop.run()
        self.refused_share = self.refused / len(self.loads)
        self.mean_load = sum(self.loads) / len(self.loads)

    def _add(self, page, attempt):
        self.queue.add((page, attempt), self._client, ORIGIN, terms=self._terms)

    def _start(self, queue, count):
        for _ in range(count):
            page, attempt = queue.waiting.popitem(False)[0]
            self.open += 1
            self.loads.append(self.open)
            seconds = self.answer(self, page)
            self.open -= seconds is None
            took = (seconds or 0.002) * self.random.uniform(1, 1.05)
            self.loop.call_later(took, self._end, queue, page, attempt, took, seconds is not None)

    def _end(self, queue, page, attempt, took, is_good):
        now, lease = self.loop.now, queue.lease
        self.seconds = now
        if is_good:
            self.open, self.served, self.last_served = self.open - 1, self.served + 1, now
            if queue.ramp and queue.ramp.is_reached:
                queue.ramp.note_answer(now, now - took, took)
        else:
            self.refused += 1
            if attempt < self.attempts:
                self.loop.call_later(0.5, self._add, page, attempt + 1)
        if lease.watch or not is_good:
            trouble = "" if is_good else "status 503"
            facts = {"is_repeat": attempt > 1, "patience": self.patience}
            self.queue.leases.send_feedback(
                Feedback(lease.lane, now - took, now, lease.running, trouble, **facts)
            )
        self.queue.release(queue)


def token_bucket(rate, burst, seconds):
    state = {"tokens": burst, "at": 0}

    def answer(visit, page):
        now = visit.loop.now
        state.update(tokens=min(burst, state["tokens"] + (now - state["at"]) * rate), at=now)
        if state["tokens"] < 1:
            return None
        state["tokens"] -= 1
        return seconds

    return answer


def fixed_window(count, window):
    used = {}

    def answer(visit, page):
        number = visit.loop.now // window
        used[number] = used.get(number, 0) + 1
        return 0.01 if used[number] <= count else None

    return answer


@pytest.mark.parametrize("most", [1, 2, 4, 6, 11])
def test_a_site_that_refuses_above_a_number_at_once(most):
    visit = Visit(lambda visit, page: 0.05 if visit.open <= most else None, 300)
    assert visit.served == 300 and visit.refused_share < 0.045
    assert visit.seconds < 1.1 * 300 * 0.05 / most + 0.6


def test_probes_become_rare():
    visit = Visit(lambda visit, page: 0.05 if visit.open <= 4 else None, 5000, False, per_host=0)
    assert visit.refused < 96 + 25 and visit.seconds < 1.05 * 5000 * 0.05 / 4


@pytest.mark.parametrize(
    ("rate", "burst", "seconds"), [(20, 1, 0.005), (20, 20, 0.005), (2, 5, 0.05), (30, 10, 0.2)]
)
def test_a_site_that_limits_the_rate(rate, burst, seconds):
    visit = Visit(token_bucket(rate, burst, seconds), 500, patience=70)
    assert visit.served == 500 and visit.refused_share < 0.1
    assert visit.seconds < 1.4 * 500 / rate


@pytest.mark.parametrize(("count", "window"), [(20, 2), (10, 1), (60, 60)])
def test_a_site_that_counts_in_windows_and_does_not_say_so(count, window):
    visit = Visit(fixed_window(count, window), 500, patience=70)
    assert visit.served == 500 and visit.refused_share < 0.2
    assert visit.seconds < 1.6 * 500 / count * window


def test_a_site_that_only_gets_slower():
    visit = Visit(lambda visit, page: 0.05 * visit.open, 300)
    assert visit.mean_load < 3 and visit.seconds < 1.05 * 300 * 0.05


def test_a_site_with_eight_workers_gets_eight():
    visit = Visit(lambda visit, page: 0.05 * max(1, visit.open / 8), 2000)
    assert 7 < visit.mean_load < 9


@pytest.mark.parametrize("noise", [0, 0.5, 1])
def test_noise_is_not_taken_for_overload(noise):
    def answer(visit, page):
        return 0.05 * random.Random(page + 1000 * seed).lognormvariate(0, noise)

    gentle = brisk = 0
    for seed in range(5):  # noqa: B007
        gentle += Visit(answer, 1000).seconds
        brisk += Visit(answer, 1000, gentle=False).seconds
    assert gentle < 1.15 * brisk


def test_long_downloads_do_not_wait_for_each_other():
    assert Visit(lambda visit, page: 100, 16).seconds < 110


@pytest.mark.parametrize(("every", "slower"), [(1000, 1.1), (20, 1.4), (8, 2), (3, 3)])
def test_urls_that_always_fail_do_not_throttle_the_rest(every, slower):
    def answer(visit, page):
        return None if random.Random(page).randrange(every) == 0 or page == 50 else 0.05

    visit = Visit(answer, 2000, attempts=4)
    assert visit.last_served < slower * 2000 * 0.05 / 16


def test_a_site_is_back_at_full_speed_soon_after_an_outage():
    visit = Visit(lambda visit, page: None if 1 < visit.loop.now < 4 else 0.05, 2000)
    assert visit.served == 2000 and visit.refused < 50
    assert visit.seconds < 2000 * 0.05 / 16 + 3 + 2.5


@pytest.mark.slow
def test_a_list_for_a_site_that_is_down_still_ends():
    assert Visit(lambda visit, page: None, 2000, attempts=4).seconds < 10 + 6


def test_an_older_statement_that_arrives_late_does_not_raise_the_limit():
    learned, lane = LearnedLimits(), Lane("api.test", 80)
    newer = Feedback(lane, sent=1.02, answered=1.03, running=1, remaining=1, reset=60)
    older = Feedback(lane, sent=1.00, answered=1.01, running=1, remaining=5, reset=60)
    for news, arrival in (newer, 1.03), (older, 1.5):
        learned.prepare(news, adapts=True)
        learned.learn(news, arrival, idle_slots=0)
    assert [limit.at_once for limit in learned.covering(lane)] == [1]


def test_only_so_many_hosts_are_remembered(monkeypatch):
    monkeypatch.setattr(broker, "_MOST_WATCHED", 50)
    loop = FakeLoop()
    queue = FairQueue(loop, Config(), 100, 34, None, None, None)
    for number in range(200):
        now = number / 100
        news = Feedback(Lane(f"h{number}", 80), now, now, 1, "status 429", retry_after=5)
        loop.call_at(now, queue.leases.send_feedback, news)
    sizes = []
    loop.call_at(3, lambda: sizes.extend(map(len, (queue.broker._learned, queue.leases._watched))))
    loop.run()
    assert sizes == [50, 50]
    assert not (queue.broker._learned or queue.broker._accounts or queue.leases._watched)
