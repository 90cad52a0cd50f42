"""docs/protocol.md and docs/stream.md are complete, and their examples run."""

import io
import re
import subprocess
import sys

import pytest

from mhs import frames
from mhs.version import VERSION
from mhs_frontends.line.commands import COMMANDS
from tests.frontends.line.stream_client import read_frame
from tests.support import ROOT, content, require, wait_for
from tests.support.helpers import missing
from tests.support.routes import ROUTES

PROTOCOL = (ROOT / "docs/protocol.md").read_text(encoding="utf-8")
STREAM = (ROOT / "docs/stream.md").read_text(encoding="utf-8")
# Their answers change while pages arrive, so they are asked until the documented one comes.
POLLED = re.compile(r"(status|size|poud|accessrate|accesstrend|shortinfo)\b")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.M | re.S)


def without_timings(line):
    line = re.sub(r"^(rate|time-[a-z-]+): [\d.]+$", r"\1", line)
    return re.sub(r"^(result(?: \S+){8})(?: \d+){4}", r"\1", line).removesuffix("\r")


@pytest.fixture
def pages(origin):
    text = {"Content-Type": "text/plain"}

    def stuck(exchange):
        exchange.send_head(200, {"Content-Length": 1000})
        exchange.send(bytes(250))
        exchange.pause()

    origin.page("/hello", "Hello, world.\n", 200, text)
    origin.page("/missing", "Not found\n", 404, text)
    origin.page("/tricky", "before\n-Ok-\nafter")
    origin.route("/form", lambda exchange: exchange.reply(200, b"You sent " + exchange.body))
    origin.route("/private", lambda exchange: ROUTES["digest"](exchange, "ada", "open sesame"))
    origin.route("/silent", ROUTES["stall"])
    origin.route("/stuck", stuck)
    return origin


@pytest.mark.parametrize(
    "transcript",
    blocks(PROTOCOL, "transcript") + blocks(STREAM, "transcript"),
    ids=lambda text: "-".join(re.findall(r"^> \W*(\w+)", text, re.M)),
)
def test_transcript(transcript, line, pages):
    transcript = transcript.replace("http://127.0.0.1:8000", pages.url(""))
    steps = re.findall(r"((?:>.*\n)+)((?:<.*\n)+)", transcript)
    assert "".join(sent + answered for sent, answered in steps) == transcript

    def play(sent, answered):
        requests = [x[2:] for x in sent.splitlines()]
        expected = [without_timings(x[2:]) for x in answered.splitlines()]

        def exchange():
            line.send(*requests)
            return [without_timings(line.line()) for _ in expected]

        if POLLED.match(requests[0]):
            wait_for(lambda: exchange() == expected, message=lambda: exchange())
        else:
            assert exchange() == expected

    for step in steps:
        play(*step)
    line.half_close()
    assert line.rest() == b""


def test_the_banner_is_as_shown(line):
    assert "\n".join([*line.banner.lines, "-Ok-\n"]) in blocks(PROTOCOL, "text")
    assert VERSION in line.banner.lines[0]


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_is_documented_with_its_usage(name):
    section = re.search(rf"^### {name}\n(.*?)(?=^#|\Z)", PROTOCOL, re.M | re.S)
    assert section, f"docs/protocol.md has no section for {name}"
    assert f"`{COMMANDS[name].usage.partition('|')[0]}`" in section[1]


def test_each_kind_of_frame_is_documented():
    with open(frames.__file__, encoding="utf-8") as source:
        kinds = re.findall(r'b"([a-z]+) (?:%b|-) ', source.read())
    assert sorted(kinds) == sorted(re.findall(r"^### (\w+)$", STREAM, re.M))


def test_the_client_in_the_stream_page(server, origin):
    [program] = blocks(STREAM, "python")
    expected = {
        origin.url("/bytes/10"): "200 ok 10",
        origin.url("/bytes/3000000"): "200 ok 3000000",
        origin.url("/status/404"): "404 http_status 0",
        origin.url("/truncated/2000000"): "200 truncated 0",
    }
    command = [sys.executable, "-c", program, server.host, str(server.user_port), *expected]
    output = subprocess.check_output(command, text=True, timeout=30)
    assert dict(line.split(" ", 1) for line in output.splitlines()) == expected


def test_the_nc_pipeline_in_the_stream_page(server, origin, tmp_path):
    usage = subprocess.run([require("nc"), "-h"], capture_output=True, text=True)
    if "Shutdown the network socket" not in usage.stdout + usage.stderr:
        missing("this nc has no -N to half-close with")
    urls = [origin.url("/bytes/500", seed=n) for n in range(50)]
    (tmp_path / "urls.txt").write_text("\n".join(urls))
    [script] = blocks(STREAM, "sh")
    script = script.replace("2000", str(server.user_port))

    output = subprocess.check_output(["sh", "-c", script], cwd=tmp_path, timeout=30)

    rest, bodies = io.BytesIO(output.partition(b"stream 1\n-Ok-\n")[2]), {}
    while rest.tell() < len(rest.getvalue()):
        frame = read_frame(rest)
        if frame.kind == "result":
            bodies[int(frame.id)] = frame.body
    assert bodies == {n + 1: content(500, n) for n in range(50)}
