"""What a server says on its sockets: line commands, stream frames, HTTP routes and a plug-in."""

import contextlib
import http.client
import json
import os
import re
import socket
from pathlib import Path

import pytest

from tests.support import content
from tests.support.helpers import PATIENCE

# Each is sent in turn, with a pattern for the lines of its reply. URL is a page that says "hello".
CONVERSATION = [
    ("why", "no command has failed"),
    ("auth: any", ""),
    ("version", r"MultiHttpServer \S+\n.+"),
    ("help kill", "kill: URL .+"),
    ("mode: all", ""),
    ("success", "no"),
    ("get: URL 30", ""),
    ("waitsuccess 30", "URL"),
    ("wait success", "URL"),
    ("success", "URL"),
    ("status: URL", "received"),
    ("show: URL", "hello"),
    ("raw: URL", "5\nhello"),
    ("size: URL", "5"),
    ("poud: URL", "0"),
    ("accessrate: URL", r"\d+"),
    ("accesstrend: URL", "constant"),
    ("info: URL", r"(?s)url: URL\n.*state: received\n.*status: 200\n.*final-url: URL\n.*"),
    ("stack", "URL"),
    ("shortinfo", "URL received"),
    ("expected", "URL"),
    ("stacksize", "1"),
    ("available", "1"),
    ("more", "0"),
    ("kill: URL", ""),
    ("mode: one", ""),
    ("authget: URL 30 ada secret", ""),
    ("waitsuccess", "URL"),
    ("bye", "bye"),
]
RESULT_MEMBERS = """index id url ok status error message final_url headers size attempts timings
    charset body"""
STATUS_MEMBERS = """version hostname pid uptime ports instance_min instance_max load instances
    counters failures events transfers errors"""
INSTANCE_MEMBERS = "port pid state connections pages running held_bytes spilled_bytes"
METRICS = """transfers_total failures_total retries_total received_bytes_total
    instance_events_total reloads_total instances instances_max load_threshold connections pages
    running_transfers held_bytes spilled_bytes uptime_seconds build_info"""
PLUGIN = "plugin:ProbeFrontend"
LARGE = 1_000_000  # a body that comes in chunks


@pytest.fixture(scope="module")
def server(make_module_server):
    path = filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
    return make_module_server(
        server={"frontends": f"line, http, {PLUGIN}"}, env={"PYTHONPATH": os.pathsep.join(path)}
    )


def test_line_commands(line, origin):
    url = origin.page("/page", "hello")
    for command, pattern in CONVERSATION:
        reply = "\n".join(line.lines(command.replace("URL", url)))
        assert re.fullmatch(pattern, reply.replace(url, "URL")), (command, reply)


def read_frames(line, last):
    """The words, head and body of each frame, up to one of the kind `last`."""
    frames = []
    while not frames or frames[-1][0][0] != last:
        words = line.line().split(" ")
        frames.append((words, line.read(int(words[2])), line.read(int(words[3]))))
        assert line.read(1) == b"\n"
    return frames


def test_stream_results(line, origin):
    url = origin.page("/page", "hello")
    assert line.lines("stream 10") == ["stream 1"]
    line.send('{"defaults": {"timeout": 30}}', url)
    *earlier, (words, head, body) = read_frames(line, "result")
    assert (words[1], words[4:9], words[13:]) == ("1", ["200", "ok", "5", "1", "0"], [url])
    assert all(word.isdigit() for word in words[9:13])
    assert head.startswith(b"HTTP/1.1 200 ")
    assert b"".join(frame[2] for frame in earlier) + body == b"hello"

    line.send(json.dumps({"id": "race", "first": [origin.url("/status/404"), url], "hedge": 30}))
    words = read_frames(line, "result")[-1][0]
    assert (words[1], words[5], words[8]) == ("race", "ok", "1")

    line.send(json.dumps({"url": url, "timeuot": 5}))
    words = read_frames(line, "result")[-1][0]
    assert (words[1], words[5], words[13]) == ("3", "bad_request", "-")
    assert "timeuot" in " ".join(words[14:])

    line.send('{"defaults": 1}')
    assert read_frames(line, "notice")[-1][0][:4] == ["notice", "-", "0", "0"]


def test_stream_chunks_progress_and_cancelling(line, origin):
    url = origin.url(f"/bytes/{LARGE}")
    line.lines("stream")
    line.send(url)
    frames = read_frames(line, "result")
    assert (frames[0][0][0], frames[0][0][4:6]) == ("head", ["200", url])
    assert {words[0] for words, _, _ in frames[1:-1]} == {"chunk"}
    assert b"".join(body for _, _, body in frames) == content(LARGE)

    line.send(json.dumps({"id": 7, "url": origin.gate().url, "progress": True}))
    words = read_frames(line, "progress")[-1][0]
    assert (words[1], words[5:8]) == ("7", ["0", "-1", "0"])
    assert words[4] in ("queued", "connecting", "connected")
    line.send('{"cancel": 7}')
    assert read_frames(line, "result")[-1][0][5] == "cancelled"


def call(server, path, document=None):
    """The status, content type and text of the reply to a GET, or to a POST of `document`."""
    connection = http.client.HTTPConnection(server.host, server.http_port, timeout=PATIENCE)
    with contextlib.closing(connection):
        if document is None:
            connection.request("GET", path)
        else:
            headers = {"Content-Type": "application/json"}
            connection.request("POST", path, json.dumps(document), headers)
        reply = connection.getresponse()
        return reply.status, reply.headers.get_content_type(), reply.read().decode()


def test_http_fetching(server, origin):
    url, missing = origin.page("/page", "hello"), origin.url("/status/404")
    document = {"urls": [{"url": url, "id": "a"}], "per_origin": 2, "timeout": 30}
    status, kind, text = call(server, "/v1/fetch", document)
    result = json.loads(text)
    assert (status, kind, result["body"]) == (200, "application/x-ndjson", "hello")
    assert set(RESULT_MEMBERS.split()) <= set(result)
    assert {"queued", "connect", "first_byte", "total"} <= set(result["timings"])

    status, _, text = call(server, "/v1/first", {"urls": [missing, url], "base64": True})
    result = json.loads(text)
    assert (status, result["mirror"], result["body_base64"]) == (200, 1, "aGVsbG8=")
    assert call(server, "/v1/first", {"urls": [missing], "hedge": 1})[0] == 502
    status, _, text = call(server, "/v1/fetch", {})
    assert (status, json.loads(text)["error"]) == (400, "bad_request")


def test_http_state(server):
    assert call(server, "/")[:2] == (200, "text/html")
    assert json.loads(call(server, "/healthz")[2])["status"] == "ok"
    assert {"/v1/fetch", "/v1/first"} <= set(json.loads(call(server, "/openapi.json")[2])["paths"])
    state = json.loads(call(server, "/v1/status")[2])
    assert set(STATUS_MEMBERS.split()) <= set(state)
    assert set(INSTANCE_MEMBERS.split()) <= set(state["instances"][0])
    assert {"succeeded", "failed", "cancelled", "retries", "bytes"} <= set(state["counters"])
    assert {"started", "retired", "lost", "reloads"} <= set(state["events"])
    metrics = re.findall(r"^# TYPE mhs_(\w+)", call(server, "/metrics")[2], re.M)
    assert set(METRICS.split()) <= set(metrics)


def test_a_plugin(server, origin):
    port = int(server.wait_for_log(rf"{PLUGIN}_port=(\d+)")[1])
    with socket.create_connection((server.host, port), PATIENCE) as sock:
        sock.sendall(origin.url(f"/bytes/{LARGE}").encode() + b"\n")
        with sock.makefile("rb") as reply:
            seen = json.load(reply)
    assert seen == {
        "settings": [0, "127.0.0.1"],
        "max_pages": 50000,
        "transport": ["127.0.0.1", True, False, False],
        "full": False,
        "job": [None, "constant", 0],
        "held": [200, LARGE, LARGE],
        "begin": ["streamed", 200],
        "streamed": [None, LARGE],
    }
