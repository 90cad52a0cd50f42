from collections import Counter

from mhs.bulk.hosts import HostQueue
from mhs.bulk.model import ListEntry
from mhs.bulk.names import item_for
from mhs.request import Options


def filled(queue, share=0, **counts):
    options = Options(retries=1)
    jobs = [
        item_for(ListEntry(number, f"http://{host}/{number}", options))._replace(host_share=share)
        for host, count in counts.items()
        for number in range(count)
    ]
    for job in jobs:
        queue.add(job)
    return jobs


def test_the_longest_hosts_begin_first_within_their_limit_and_keep_their_order():
    queue = HostQueue(2)
    jobs = filled(queue, a=1, b=1050, c=3)
    out = list(iter(queue.pop, None))
    assert [job.host for job in out] == list("bbcca")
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


def test_a_job_that_is_put_back_goes_first():
    queue = HostQueue(5)
    first, second = filled(queue, a=2)
    queue.put_back(queue.pop())
    queue.done(first)
    assert list(iter(queue.pop, None)) == [first, second]
    queue.close()


def test_a_host_with_a_backlog_gets_no_more_until_that_is_gone():
    queue = HostQueue(8, crowded_at=100)
    filled(queue, share=0.01, a=300)
    out = list(iter(queue.pop, None))
    queue.note_backlogs({"a": 7, "unknown": 1})
    for job in out[:5]:
        queue.done(job)
    assert len(list(iter(queue.pop, None))) == 1  # twice what runs, and two at hand
    queue.note_backlogs({})
    assert len(list(iter(queue.pop, None))) == 4
    assert len(queue.withdraw(out[5])) == 287 and len(queue) == 0
    queue.close()


def test_when_many_are_out_a_new_host_begins_with_few():
    queue = HostQueue(8, crowded_at=5)
    counts = []
    for step in {"a": 20}, {"b": 20, "share": 0.5}, None, None:
        filled(queue, **step) if step else queue.note_backlogs({})
        counts.append(len(list(iter(queue.pop, None))))
    assert counts == [8, 2, 0, 1]  # then it has its share
    queue.close()


def test_a_backlog_leaves_a_long_host_its_share():
    queue = HostQueue(8, crowded_at=100)
    filled(queue, share=0.06, a=300)
    out = list(iter(queue.pop, None))
    queue.note_backlogs({"a": 8})
    for job in out:
        queue.done(job)
    assert len(list(iter(queue.pop, None))) == 6
    queue.close()


def test_a_host_that_has_begun_goes_on_before_a_longer_one_begins():
    queue = HostQueue(1)
    filled(queue, a=2)
    queue.done(queue.pop())
    filled(queue, b=50)
    assert queue.pop(may_begin=False).host == "a"
    assert queue.pop(may_begin=False) is None
    assert queue.pop().host == "b"
    queue.close()


def test_a_host_gets_more_than_its_share_only_while_few_are_out():
    whole, part = HostQueue(100), HostQueue(8, crowded_at=10)
    filled(whole, a=60, b=15, **{f"short{number}": 1 for number in range(25)})
    for item in iter(whole.pop, None):
        part.add(whole.with_share(item))
    out = list(iter(part.pop, None))
    assert Counter(item.host for item in out).most_common(2) == [("a", 6), ("b", 2)]
    for item in out[8:]:
        part.done(item)
    assert len(list(iter(part.pop, None))) == 2
    whole.close()
    part.close()
