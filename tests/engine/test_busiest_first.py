from collections import Counter

from mhs.engine.busiest_first import BusiestFirst


class Requests:
    """What BusiestFirst reads of an origin queue."""

    def __init__(self, name, count):
        self.name, self.waiting, self.running, self.connections = name, [None] * count, 0, 0


def start_one(ready):
    queue = ready.popleft()
    queue.waiting.pop()
    queue.running += 1
    ready.append(queue)
    return queue


def test_slots_go_to_origins_in_proportion_to_their_requests():
    ready = BusiestFirst([Requests("a", 10), Requests("b", 30), Requests("c", 20)])
    assert Counter(start_one(ready).name for _ in range(6)) == {"a": 1, "b": 3, "c": 2}


def test_an_origin_keeps_its_slot_and_leaves_no_old_claims_behind():
    ready = BusiestFirst([Requests("a", 1000), Requests("b", 1000)])
    for _ in range(900):
        queue = start_one(ready)
        assert queue.name == "a"
        queue.running -= 1
        ready.note_release(queue)
        assert len(ready) == 2 and len(ready._heap) <= 4


def test_a_long_origin_wins_slots_from_short_ones_that_have_idle_connections():
    long, short = Requests("long", 12), Requests("short", 1)
    long.running = long.connections = 4
    short.connections = 1
    assert start_one(BusiestFirst([short, long])) is long
