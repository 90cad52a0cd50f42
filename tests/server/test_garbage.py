from tests.engine.helpers import run_script


def test_all_objects_are_looked_at_only_when_the_instance_is_quiet():
    script = """
        import gc, json
        from mhs.config import LimitSettings
        from mhs.engine.account import Account
        from mhs.garbage import collect_if_quiet, tune_collector

        account, full = Account(LimitSettings()), []
        tune_collector()
        before = gc.get_stats()[2]["collections"]
        heap = [[] for _ in range(600_000)]
        for account.pages in 50_000, 0, 0:
            collect_if_quiet(account.pages, account.pinned_bytes)
            full.append(gc.get_stats()[2]["collections"] - before)
        print(json.dumps(full))
    """
    assert run_script(script) == [0, 1, 1]
