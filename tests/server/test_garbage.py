from tests.engine.helpers import run_script


def full_collections(*steps):
    """How many there have been after each step, which is (new objects, pages, has_clients)."""
    script = f"""
        import gc, json
        from mhs.garbage import FullCollector, tune_collector

        collector, heap, full = FullCollector(), [], []
        tune_collector()
        before = gc.get_stats()[2]["collections"]
        for objects, pages, has_clients in {steps}:
            heap += [[] for _ in range(objects)]
            collector.collect_if_quiet(pages, 0, has_clients)
            full.append(gc.get_stats()[2]["collections"] - before)
        print(json.dumps(full))
    """
    return run_script(script)


def test_all_objects_are_looked_at_only_when_the_instance_is_quiet():
    assert full_collections((600_000, 50_000, True), (0, 0, True), (0, 0, False)) == [0, 1, 1]


def test_a_long_collection_is_not_repeated_soon_while_clients_are_connected():
    assert full_collections((600_000, 0, True), (100_000, 0, True), (0, 0, False)) == [1, 1, 2]
