"""-v and -k on `mhs fetch` and `mhs first`."""

import json
import subprocess
import sys

import pytest

from mhs.engine.curl.tracer import starred
from tests.engine.helpers import raw


@pytest.fixture(params=["first", "fetch"])
def command(request, tmp_path):
    output = ["-o", tmp_path / "out", "--retries", "0"] if request.param == "fetch" else []

    def run(*arguments):
        words = [sys.executable, "-m", "mhs.cli.main", request.param, *output, *arguments]
        return subprocess.run(words, capture_output=True, text=True, timeout=60)

    return run


@pytest.mark.parametrize("remote", [False, True])
def test_each_hops_heads_are_shown(command, origin, server, remote):
    url = origin.url("/set-cookie", token="s3cret", to="/basic/ann/pw").replace("//", "//ann:pw@")
    done = command("-v", *(["--server", server.address] if remote else []), url)
    lines = done.stderr.splitlines()
    assert done.returncode == 0
    assert [line[11:14] for line in lines if line.startswith("< HTTP")] == ["302", "401", "200"]
    assert [line.split("?")[0].split()[2] for line in lines if line.startswith("> GET")] == [
        exchange.path for exchange in origin.requests
    ]
    last = done.stderr.rpartition("> GET")[2].partition("\n>\n")[0].splitlines()[1:]
    shown = {name[2:].lower(): value for name, value in (line.split(": ") for line in last)}
    secrets = {"authorization": "Basic ***", "cookie": "token=***"}
    assert shown == dict(origin.requests[-1].headers) | secrets
    assert "s3cret" not in done.stderr


def test_half_a_head_is_shown_as_text(command, origin):
    done = command("-v", raw(origin, b"HTTP/1.1 200 OK\r\nX-A: \x1b[2J\xff\r\n"))
    assert "< X-A: \\x1b[2J\\xff\n" in done.stderr


def test_http2(command, make_nginx, tmp_path):
    (tmp_path / "page").write_text("page")
    done = command("-vk", make_nginx(tmp_path).url("/page", tls=True))
    assert "> GET /page HTTP/2\n" in done.stderr
    assert "< HTTP/2 200" in done.stderr


def test_insecure(command, tls_origin, server, make_server):
    assert command(tls_origin.url()).returncode == 1
    refused = command("-k", "--server", server.address, tls_origin.url())
    assert (refused.returncode, "allow_insecure" in refused.stderr) == (1, True)
    allowing = make_server(engine={"allow_insecure": "yes"})
    done = command("-k", "--server", allowing.address, tls_origin.url())
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("Authorization: abc def", "Authorization: ***"),
        ("Proxy-Authorization: Basic YTpi", "Proxy-Authorization: Basic ***"),
        ("X-Api-Key: abc", "X-Api-Key: ***"),
        ("Cookie: a=1; b=2=3; bare", "Cookie: a=***; b=***; ***"),
        ("set-cookie: a=1; Path=/", "set-cookie: a=***; Path=/"),
        ("Location: http://a:b@h/?q=1&sig=x", "Location: http://a:***@h/?q=1&sig=***"),
        ("GET /?author=me&api_key=1 HTTP/1.1", "GET /?author=me&api_key=*** HTTP/1.1"),
        ("PASS a: b", "PASS ***"),
        ('WWW-Authenticate: Basic realm="r"', 'WWW-Authenticate: Basic realm="r"'),
    ],
)
def test_what_is_starred(line, shown):
    assert starred(line) == shown


def test_robots_txt_goes_the_way_of_its_request(origin, make_origin, tmp_path):
    proxy = make_origin()
    proxy.route("*", lambda exchange: exchange.reply(200, b"relayed"))
    row = json.dumps({"url": origin.url(), "proxy": f"ann:s3cret@127.0.0.1:{proxy.port}"})
    (tmp_path / "list.jsonl").write_text(row)
    words = ["fetch", "-v", "--robots", "-i", tmp_path / "list.jsonl", "-o", tmp_path / "out"]
    words.append("--list-options")
    done = subprocess.run([sys.executable, "-m", "mhs.cli.main", *words], capture_output=True)
    assert (done.returncode, len(proxy.requests), origin.connections) == (0, 2, 0)
    assert done.stderr.count(b"> Proxy-Authorization: Basic ***\n") == 2
    assert "s3cret" not in (tmp_path / "out/manifest.jsonl").read_text()
