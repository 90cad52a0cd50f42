"""The public suite http-cache-tests, between its own client and origin."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import psutil

from benchmarks import tools
from benchmarks.processes import PATIENCE, free_ports, spawn, wait_for
from benchmarks.report import BenchmarkError, Table, note
from benchmarks.server import mhs_server

VERSION = "0.4.5"
TARGETS = {"required": (144, 157), "optimal": (72, 86)}  # the least to pass, of so many

# The suite numbers and names its requests with these, which its tests expect no cache to look at.
_BOOKKEEPING = {"cache_ignore_headers": "Req-Num, Test-ID, Test-Name"}

_HOME = Path(sys.prefix) / f"http-cache-tests-{VERSION}"
_PACKAGE = _HOME / "node_modules/http-cache-tests"
_SCRIPT = Path(__file__).with_name("suite.mjs")
_REASONS = Path(__file__).with_name("failures.md")


def measure(args, work):
    _install()
    note("cache: http-cache-tests, with the cache and without")
    with_cache = _run(work, {"cache_dir": str(work / "suite-cache"), **_BOOKKEEPING})
    without = _run(work, {})
    caption = (
        "Through the proxy frontend. As in the suite's own reports, a test counts only if "
        "those that it depends on pass too. Its tests of browsers and of Surrogate-Control are "
        "left out."
    )
    table = Table(f"http-cache-tests {VERSION}", "Passed", "Required", "Optimal", caption=caption)
    for label, tests in (("With cache_dir", with_cache), ("With no cache", without)):
        table.row(label, *(_score(tests, kind) for kind in TARGETS))
    for kind, (least, total) in TARGETS.items():
        if sum(test["kind"] == kind for test in with_cache.values()) != total:
            raise BenchmarkError(f"the suite didn't run {total} {kind} tests")
        passed = _score(with_cache, kind)
        table.target(f"at least {least} of {total} {kind}", passed, passed >= least)

    explained = set(re.findall(r"`([^`\s]+)`", _REASONS.read_text()))
    unexplained = [
        test
        for name, test in with_cache.items()
        if test["kind"] in TARGETS and not _passes(with_cache, name) and name not in explained
    ]
    for test in unexplained:
        note(f"cache: {test['id']} ({test['kind']}): {test['failure'] or test['needs']}")
    what = "benchmarks/cache/failures.md gives the reason for each failure"
    table.target(what, f"{len(unexplained)} missing", not unexplained)
    return table


def _passes(tests, name):
    test = tests[name]
    return not test["failure"] and all(_passes(tests, other) for other in test["needs"])


def _score(tests, kind):
    return sum(_passes(tests, name) for name, test in tests.items() if test["kind"] == kind)


def _install():
    if not (_HOME / "installed").exists():
        note(f"cache: installing http-cache-tests into {_HOME}")
        command = [tools.find("npm"), "install", "--prefix", _HOME, "--ignore-scripts"]
        command += ["--no-audit", "--no-fund", f"http-cache-tests@{VERSION}"]
        if subprocess.run(command, stdout=sys.stderr).returncode:
            raise BenchmarkError("npm could not install http-cache-tests")
        (_HOME / "installed").touch()


def _run(work, settings):
    """Each test's kind, dependencies and failure, by its name."""
    node = [tools.find("node"), "--no-warnings", _SCRIPT, _PACKAGE]
    [port] = free_ports(1)
    config = {"protocol": "http", "port": str(port), "pidfile": str(work / "origin.pid")}
    env = os.environ | {f"npm_config_{key}": value for key, value in config.items()}
    with spawn([*node, "origin"], env=env, cwd=work, stdout=subprocess.DEVNULL) as origin:
        sockets = wait_for(psutil.Process(origin.pid).net_connections, "the suite's origin")
        if {each.laddr.ip for each in sockets} != {"127.0.0.1"}:
            raise BenchmarkError("the suite's origin is not held to loopback")
        base = f"http://127.0.0.1:{port}"
        sections = {"server": {"frontends": "line, proxy"}, "frontend:proxy": {"port": 0}}
        with mhs_server(work, sections | {"engine": settings}) as server:
            command = [*node, "client", base, str(server.proxy_port)]
            done = subprocess.run(command, stdout=subprocess.PIPE, timeout=PATIENCE)
    if done.returncode:
        raise BenchmarkError(f"the suite's client exited with {done.returncode}")
    return {test["id"]: test for test in json.loads(done.stdout.splitlines()[-1])}
