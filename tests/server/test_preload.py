from tests.engine.helpers import run_script


def test_an_instance_finds_its_heavy_libraries_imported():
    script = """
        import json, sys, threading
        from mhs.config import Config, ServerSettings
        from mhs.server.supervisor.scheduler import Scheduler

        scheduler = Scheduler(Config(server=ServerSettings(user_port=0, admin_port=0)))
        missing = {"brotli", "pycares", "turbohtml.detect"} - sys.modules.keys()
        print(json.dumps([sorted(missing), threading.active_count()]))
    """
    assert run_script(script) == [[], 1]  # no thread, which a fork would lose
