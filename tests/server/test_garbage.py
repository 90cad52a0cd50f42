from tests.engine.helpers import run_script


def full_collections(*steps):
    """How many there have been after each step, which is (new objects, pages, has_clients)."""
    script = f"""
        import gc, json
        from mhs.garbage import GarbageCollector

        collector, heap, full = GarbageCollector(), [], []
        before = gc.get_stats()[2]["collections"]
        for objects, pages, has_clients in {steps}:
            heap += [[] for _ in range(objects)]
            collector.collect(pages, 0, has_clients)
            full.append(gc.get_stats()[2]["collections"] - before)
        print(json.dumps(full))
    """
    return run_script(script)


def test_all_objects_are_looked_at_only_when_the_instance_is_quiet():
    assert full_collections((600_000, 50_000, True), (0, 0, True), (0, 0, False)) == [0, 1, 1]


def test_a_long_collection_is_repeated_soon_only_if_the_heap_has_doubled():
    assert full_collections((600_000, 0, True), (100_000, 0, True), (700_000, 0, True)) == [1, 1, 2]


def test_without_clients_a_little_growth_is_enough():
    assert full_collections((600_000, 0, True), (1000, 0, False), (50_000, 0, False)) == [1, 1, 2]


def test_young_objects_dont_pile_up_while_a_table_drops_as_many_as_it_takes():
    script = """
        import collections, gc
        from mhs.garbage import GarbageCollector

        collector, table = GarbageCollector(), collections.deque(maxlen=50_000)
        table.extend([] for _ in range(50_000))
        collector.collect(0, 0, True)
        for _ in range(10):
            table.extend([] for _ in range(5000))
            collector.collect(0, 0, True)
        print(len(gc.get_objects(generation=0)))
    """
    assert run_script(script) < 5000
