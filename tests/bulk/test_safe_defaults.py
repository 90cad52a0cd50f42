"""A list is data, and the command decides which way its requests and their secrets go."""

import base64
import os
import subprocess
import sys

import pytest

from tests.bulk.conftest import run_here


@pytest.fixture
def proxy(make_origin):
    proxy = make_origin()
    proxy.route("http://*", lambda exchange: exchange.reply(200, "by proxy"))
    return proxy


@pytest.mark.parametrize(
    "own",
    [
        {"body": "Dear Ada"},
        {"Method": "delete"},
        {"body_base64": "YQ=="},
        {"proxy": "a kind of"},
        {"insecure": True},
    ],
    ids=str,
)
def test_a_column_changes_no_request_unasked(fetch, origin, own):
    listed = fetch.list([{"url": origin.url()} | own])
    said = fetch.here(*listed, status=2)
    assert all(word in said for word in (repr(*own).lower(), "--list-options", "--keep-columns"))
    assert not origin.requests and not fetch.folder.exists()
    fetch.here(*listed, "--keep-columns")
    assert [(x.method, x.body) for x in origin.requests] == [("GET", b"")]
    assert fetch.manifest[origin.url()]["columns"] == own


def test_list_options_take_effect_and_are_no_columns(fetch, origin):
    line = {"url": origin.url("/echo"), "method": "put", "body": "a", "caption": "cat"}
    fetch.here(*fetch.list([line]), "--list-options", "--keep-columns")
    assert [(x.method, x.body) for x in origin.requests] == [("PUT", b"a")]
    assert fetch.manifest[line["url"]]["columns"] == {"caption": "cat"}


@pytest.mark.parametrize("direct", [False, True])
def test_the_commands_proxy_wins(fetch, origin, proxy, make_origin, direct):
    other = make_origin()
    listed = fetch.list([{"url": origin.url(), "proxy": other.url("")}])
    chosen = "" if direct else proxy.url("")
    said = fetch.here(*listed, "--list-options", "--proxy", chosen, "-H", "Authorization: a")
    assert fetch.body(origin.url()) == (b"ok" if direct else b"by proxy")
    assert not other.requests and "the command has --proxy" in said


def test_a_lines_proxy_applies_where_the_command_has_none(fetch, origin, proxy):
    fetch.here(*fetch.list([{"url": origin.url(), "proxy": proxy.url("")}]), "--list-options")
    assert fetch.body(origin.url()) == b"by proxy"


@pytest.mark.parametrize("command", ["fetch", "crawl", "check", "first"])
def test_each_command_obeys_the_proxy_variables(command, origin, proxy, tmp_path, monkeypatch):
    for each, path in (origin, "*"), (proxy, "http://*"):  # a check passes only what it can read
        each.route(path, lambda x: x.reply(200, "<p>", {"Content-Type": "text/html"}))

    def run(folder, *more):
        output = ["-o", tmp_path / folder] if command in ("fetch", "crawl") else []
        process = subprocess.run(
            [sys.executable, "-m", "mhs.cli.main", command, origin.url(), *output, *more],
            capture_output=True,
            check=True,
        )
        return process.stdout + process.stderr

    for name in "no_proxy", "NO_PROXY":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", proxy.url("").replace("//", "//ada:s3cret@"))
    login = base64.b64encode(b"ada:s3cret")
    shown = run("a", "-v") + b"".join(f.read_bytes() for f in tmp_path.rglob("*") if f.is_file())
    assert not origin.requests and b"s3cret" not in shown and login not in shown
    assert proxy.requests[-1].headers["proxy-authorization"] == f"Basic {login.decode()}"
    proxy.requests.clear()
    monkeypatch.setenv("no_proxy", "other.test, 127.0.0.1")
    run("b")
    assert not proxy.requests and "proxy-authorization" not in origin.requests[-1].headers


@pytest.mark.parametrize("value", ["htp://ada:s3cret@{}", "http://ada:s3cret@{}x"])
def test_a_malformed_proxy_variable_is_neither_bypassed_nor_shown(
    fetch, origin, monkeypatch, value
):
    for name in "no_proxy", "NO_PROXY":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", value.format(f"127.0.0.1:{origin.port}"))
    said = fetch.here(origin.url(), "--retries=0", status=1)
    assert not origin.requests and "s3cret" not in said + str(fetch.manifest)


@pytest.mark.parametrize("command", ["fetch", "crawl", "check"])
@pytest.mark.parametrize("output", ["s3://data/shards", "GS://b", "s3:/data", "file:///out"])
def test_an_output_with_a_scheme_is_bad_usage(command, output, origin, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, _, said = run_here(command, origin.url(), "-o", output)
    assert (status, os.listdir()) == (2, []) and "can't write to" in said
