from collections import Counter

from mhs.bulk.hosts import HostQueue
from mhs.bulk.model import ListEntry
from mhs.bulk.names import item_for
from mhs.request import Options


def filled(queue, **counts):
    jobs = [
        item_for(ListEntry(number, f"http://{host}/{number}", Options(retries=1)))
        for host, count in counts.items()
        for number in range(count)
    ]
    for job in jobs:
        queue.add(job)
    return jobs


def test_hosts_take_turns_within_their_limit_and_keep_their_order():
    queue = HostQueue(2)
    jobs = filled(queue, a=1050, b=3, c=1)
    out = list(iter(queue.pop, None))
    assert [job.host for job in out] == list("abcab")
    seen = list(out)
    while out:
        queue.done(out.pop())
        more = list(iter(queue.pop, None))
        out += more
        seen += more
        assert max(Counter(job.host for job in out).values(), default=0) <= 2
    assert sorted(seen, key=lambda job: job.host) == jobs
    assert len(queue) == 0
    queue.close()


def test_a_host_rests_even_when_it_has_no_job_left():
    now = 0
    queue = HostQueue(5, clock=lambda: now)
    filled(queue, a=1)
    job = queue.pop()
    queue.keep_pace(job, 0.5)
    queue.done(job)
    filled(queue, a=1, b=1)
    assert [job.host for job in iter(queue.pop, None)] == ["b"]
    assert queue.next_due() == 2
    now = 2
    assert queue.pop().host == "a"
    queue.close()


def test_a_job_that_is_put_back_goes_first():
    queue = HostQueue(5)
    first, second = filled(queue, a=2)
    queue.put_back(queue.pop())
    queue.done(first)
    assert list(iter(queue.pop, None)) == [first, second]
    queue.close()


def test_a_host_earns_its_slots_after_a_slow_start_and_can_lose_them():
    queue = HostQueue(4, slow_start=True)
    filled(queue, a=300)
    [first] = iter(queue.pop, None)
    queue.widen(first, 10)
    others = list(iter(queue.pop, None))
    assert len(others) == 3
    queue.narrow(first)
    for job in others:
        queue.done(job)
    assert len(list(iter(queue.pop, None))) == 1
    assert len(queue.withdraw(first)) == 295 and len(queue) == 0
    queue.close()
