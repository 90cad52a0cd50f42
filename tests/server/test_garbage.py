from tests.engine.helpers import run_script


def full_collections(*steps):
    """How many there have been after each step, which is (new objects, pages)."""
    script = f"""
        import gc, json
        from mhs.garbage import GarbageCollector

        collector, heap, full = GarbageCollector(), [], []
        before = gc.get_stats()[2]["collections"]
        for objects, pages in {steps}:
            heap += [[] for _ in range(objects)]
            collector.collect(pages, 0)
            full.append(gc.get_stats()[2]["collections"] - before)
        print(json.dumps(full))
    """
    return run_script(script)


def test_all_objects_are_looked_at_only_when_the_instance_is_quiet():
    assert full_collections((600_000, 50_000), (0, 0)) == [0, 1]


def test_a_long_collection_is_repeated_soon_only_if_the_heap_has_doubled():
    assert full_collections((600_000, 0), (100_000, 0), (700_000, 0)) == [1, 1, 2]


def test_young_objects_dont_pile_up_while_a_table_drops_as_many_as_it_takes():
    script = """
        import collections, gc
        from mhs.garbage import GarbageCollector

        collector, table = GarbageCollector(), collections.deque(maxlen=50_000)
        table.extend([] for _ in range(50_000))
        collector.collect_all()
        for _ in range(10):
            table.extend([] for _ in range(5000))
            collector.collect(0, 0)
        print(len(gc.get_objects(generation=0)))
    """
    assert run_script(script) < 5000
