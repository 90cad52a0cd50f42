"""A spider, a threaded script and an async script share one server, and so one rate limit."""

import contextlib
import json
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import pytest

from tests.support import wait_for

PROGRAMS = {"catalogue": "catalogue.py", "report.py": "report.py", "prices.py": "prices.py"}
RATE, EACH = 20, 12


@pytest.mark.slow
def test_one_rate_limit_holds_over_all_three(make_server, origin):
    server = make_server(
        {"server": {"frontends": "line, http"}, "engine": {"per_host": 3, "per_host_rate": RATE}}
    )

    def clients():
        with urllib.request.urlopen(f"http://127.0.0.1:{server.http_port}/v1/status") as reply:
            return {client["name"]: client for client in json.load(reply)["clients"]}

    # The first requests fill the host's slots until all three programs are waiting.
    gate = origin.gate()
    urls = {name: [f"{gate.url}&from={name}&n={n}" for n in range(EACH)] for name in PROGRAMS}
    with contextlib.ExitStack() as stack:
        running = {}
        for name, file in PROGRAMS.items():
            path = Path(__file__).parent / "programs" / file
            command = [sys.executable, path, server.address, *urls[name]]
            running[name] = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(running[name].kill)
        wait_for(lambda: sum(client["pages"] > 0 for client in clients().values()) == 3)
        gate.wait(3)
        released = time.monotonic()
        gate.release()
        for name, process in running.items():
            lines = process.communicate()[0].decode().splitlines()
            assert sorted(lines) == sorted(f"200 {url}" for url in urls[name])

    assert len(origin.requests) == 3 * EACH and origin.peak == 3
    times = sorted(exchange.time for exchange in origin.requests[3:])
    # With a limit of its own, each program would be done in a third of this time.
    assert times[-1] - released > 0.8 * (len(times) - 1) / RATE
    expected = {name: [{"host": "127.0.0.1", "requests": EACH}] for name in PROGRAMS}
    wait_for(lambda: {name: client["hosts"] for name, client in clients().items()} == expected)
