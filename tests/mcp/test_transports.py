"""`mhs mcp` as a process, driven by the SDK's client."""

import json
import re
import subprocess

import httpx
import psutil
import pytest

from tests.mcp.agent import COMMAND, HTML, stdio
from tests.support import gone, wait_for
from tests.support.helpers import PATIENCE

MODES = {"auto": "2026-07-28", "legacy": "2025-11-25"}


@pytest.fixture(scope="module")
def http_url():
    command = [*COMMAND, "--http", "0", "--allow-private"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+/mcp", process.stderr.readline())[0]
        finally:
            process.terminate()


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_every_tool_with_progress_and_cancelling(request, connect, origin, transport, mode):
    server = (
        request.getfixturevalue("http_url") if transport == "http" else stdio("--allow-private")
    )
    agent = connect(server, mode)
    assert agent.client.protocol_version == MODES[mode]
    page = origin.page("/page", "<h1>Héllo</h1>", headers=HTML)
    missing = origin.url("/status/404")

    assert agent.call("fetch", url=page).pages == ["# Héllo"]
    assert agent.call("fetch", url=missing).failed
    assert agent.call("fetch_many", urls=[page, missing, origin.url()]).pages == ["# Héllo", "ok"]
    wait_for(lambda: agent.progress == [(1, 3), (2, 3), (3, 3)], message=str(agent.progress))
    assert agent.call("fetch_first", urls=[missing, page]).pages == ["# Héllo"]
    wait_for(lambda: agent.progress[3:] == [(0, 2), (1, 2), (2, 2)], message=str(agent.progress))

    for tool in ("fetch", "fetch_many", "fetch_first"):
        gate = origin.gate()
        urls = [gate.url] if tool == "fetch" else [gate.url, f"{gate.url}&other"]
        call = agent.start(tool, **({"url": gate.url} if tool == "fetch" else {"urls": urls}))
        gate.wait(len(urls))
        call.cancel()
        gate.wait_for_hangup(len(urls))

    assert {seen.method for seen in origin.requests} == {"GET"}
    assert re.match(r"mhs/\S+ .*AI agent", origin.seen(page)[0].headers["user-agent"])


@pytest.mark.parametrize(
    ("headers", "status"), [({"Host": "site.test"}, 421), ({"Origin": "http://site.test"}, 403)]
)
def test_http_checks_host_and_origin(http_url, headers, status):
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    assert httpx.post(http_url, json=ping, headers=headers, trust_env=False).status_code == status


@pytest.mark.slow
def test_stdout_has_only_the_protocol_and_nothing_outlives_stdin(origin, tmp_path):
    (tmp_path / "pickle.py").write_text("raise SystemExit('imported from the working folder')")
    (tmp_path / "mhs.ini").write_text("[engine]\nuser_agent = mine/1\n")
    origin.page("/robots.txt", "User-agent: *\nDisallow: /")
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    hello["clientInfo"] = {"name": "test", "version": "1"}
    fetch = {"name": "fetch", "arguments": {"url": origin.url()}}
    flags = ["-c", "mhs.ini", "--allow-private", "--ignore-robots"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([COMMAND[0], "-P", *COMMAND[1:], *flags], cwd=tmp_path, **pipes) as child:
        for message in [
            {"id": 1, "method": "initialize", "params": hello},
            {"method": "notifications/initialized"},
            {"id": 2, "method": "tools/call", "params": fetch},
        ]:
            child.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
            child.stdin.flush()
            if "id" in message:
                reply = json.loads(child.stdout.readline())
        workers = psutil.Process(child.pid).children()
        assert child.communicate(timeout=PATIENCE) == (b"", b"")
    assert "\nok\n" in reply["result"]["content"][0]["text"]
    assert [(seen.path, seen.headers["user-agent"]) for seen in origin.requests] == [
        ("/text", "mine/1")
    ]
    assert child.returncode == 0
    assert workers
    wait_for(lambda: all(gone(worker.pid) for worker in workers))
