import json
import os
import sys
import threading

import pytest

import mhs
from mhs.config.file import load_config
from mhs.server.instance.log_writer import LogWriter
from tests.frontends.http.caller import Caller
from tests.support import ROOT, wait_for


def entries(path, count):
    wait_for(lambda: path.exists() and path.read_bytes().count(b"\n") >= count)
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def connect(server, **options):
    return mhs.connect(server.host, server.user_port, **options)


def test_each_transfer_gets_a_line_without_secrets(make_server, origin):
    server = make_server(server={"access_log": "access.log"}, engine={"allow_proxy": "yes"})
    path, gate = server.folder / "access.log", origin.gate()
    url = origin.url("/redirect", to=origin.url("/bytes/5", key="s3cret"))
    with connect(server, name='a "name"') as client:
        client.fetch(url.replace("//", "//ann:s3cret@", 1), headers={"X-Key": "s3cret"})
        client.fetch("http://a.test/", proxy=f"ann:s3cret@127.0.0.1:{origin.port}", body="s3cret")
        client.fetch("odd://ann:s3cret@x/\n\u2028" + "\U0001f600" * 5000)
    session = server.client()
    session.send(f"get: {gate.url}")
    gate.wait()
    session.close()
    session = server.client()
    session.sock.sendall(f"get: {gate.url}\nkill: {gate.url}\n".encode())
    page, proxied, bad, *rest = entries(path, 4)
    assert "s3cret" not in path.read_text(encoding="utf-8")
    assert max(map(len, path.read_bytes().split(b"\n"))) < 4096
    keys = ("client", "address", "method", "host", "status", "error", "size", "final_url")
    expected = ['a "name"', "127.0.0.1", "GET", "127.0.0.1", 200, None, 5]
    assert [page[key] for key in keys] == [*expected, origin.url("/bytes/5?…")]
    assert (proxied["method"], proxied["proxy"]) == ("POST", f"http://127.0.0.1:{origin.port}")
    assert (bad["error"], bad["attempts"], rest[0]["error"]) == ("bad_scheme", 0, "cancelled")
    manual = (ROOT / "docs/operation.md").read_text(encoding="utf-8")
    assert [key for key in page if f"`{key}`" not in manual] == []


def test_a_url_in_a_message_is_shown_like_any_other(make_server, origin, tmp_path):
    with mhs.embedded(record=tmp_path / "r.warc") as client:
        client.fetch(origin.url("/echo/hook", key="s3cret"))
    settings = {"access_log": "access.log", "frontends": "line, http"}
    api = Caller(make_server(server=settings, engine={"replay": tmp_path / "r.warc"}))
    [result] = api.fetch(origin.url("/echo/hook2", key="s3cret"))
    assert result["message"].count("s3cret") == 2  # the caller's own result has it all
    miss = "GET {} is not recorded; the nearest is GET {}".format
    [entry] = entries(api.server.folder / "access.log", 1)
    assert entry["message"] == miss(origin.url("/echo/hook2?…"), origin.url("/echo/hook?…"))
    [error] = wait_for(lambda: api.status()["errors"])
    assert error["message"] == miss(origin.url("/…"), origin.url("/…"))


@pytest.mark.parametrize("kind", ["file", "fifo"])
def test_instances_write_whole_lines(make_server, origin, tmp_path, kind):
    path, data = tmp_path / "log", []
    if kind == "fifo":
        os.mkfifo(path)
        pipe = os.open(path, os.O_RDWR)
        reader = threading.Thread(target=_read_lines, args=(pipe, data, 2000), daemon=True)
        reader.start()
    server = make_server(server={"access_log": path}, scheduler={"instance_min": 2})
    for port in server.report().ports:
        urls = "".join(f"bad://{port}/{n}/{'x' * 200}\n" for n in range(1000))
        server.client(port).sock.sendall(f"stream\n{urls}".encode())
    if kind == "fifo":
        wait_for(lambda: len(data) == 2000)
    lines = [json.loads(line) for line in data] if kind == "fifo" else entries(path, 2000)
    assert len({line["url"] for line in lines}) == len(lines) == 2000


def _read_lines(descriptor, lines, count):
    with open(descriptor, "rb") as file:
        for _ in range(count):
            lines.append(file.readline())


@pytest.mark.parametrize("config", ["same", "broken", "moved"])
def test_sighup_reopens_it_in_old_instances_too(make_server, origin, config):
    server = make_server(server={"access_log": "access.log"})
    path, rotated = server.folder / "access.log", server.folder / "access.log.1"
    with connect(server) as client:
        client.fetch(origin.url("/bytes/1"))
        entries(path, 1)
        path.rename(rotated)
        changes = {"same": {}, "broken": {"hots": "x"}, "moved": {"access_log": "new.log"}}
        server.wait_for_log("reloaded|reload failed", server.reload(server=changes[config]))
        server.report()  # every instance has answered, so it has had the earlier message
        client.fetch(origin.url("/bytes/2"))
        current = server.folder / "new.log" if config == "moved" else path
        assert [entry["size"] for entry in entries(current, 1)] == [2]
    assert [entry["size"] for entry in entries(rotated, 1)] == [1]


@pytest.mark.slow
@pytest.mark.parametrize("trouble", ["no reader", "idle reader", "full disk"])
def test_lines_that_cant_be_written_are_counted(make_server, origin, tmp_path, trouble):
    path = tmp_path / "log"
    if trouble == "full disk":
        if sys.platform != "linux":
            pytest.skip("needs /dev/full")
        path = "/dev/full"
    else:
        os.mkfifo(path)
    reader = os.open(path, os.O_RDONLY | os.O_NONBLOCK) if trouble == "idle reader" else None
    settings = {"access_log": path, "frontends": "line, http"}
    api = Caller(make_server(server=settings, scheduler={"instance_max": 1}))
    api.fetch(*[f"bad://{n}" for n in range(999)], origin.url())
    wait_for(lambda: api.status()["counters"]["log_dropped"])
    written = 0
    if reader is not None:
        wait_for(lambda: api.status()["counters"]["log_dropped"] > 500)
        written = len([json.loads(line) for line in os.read(reader, 1 << 20).splitlines()])
        os.close(reader)
    wait_for(lambda: api.status()["counters"]["log_dropped"] == 1000 - written)
    assert api.server.log.count("access_log: dropping lines") == 1
    assert api.server.stop() == 0


def test_half_a_line_is_taken_back(tmp_path, monkeypatch):
    path, writer, write = tmp_path / "log", LogWriter(), os.write
    monkeypatch.setattr(
        os, "write", lambda fd, data: write(fd, data[:6] if b"one" in data else data)
    )
    writer.open(str(path))
    writer.write([b"one\n", b"two\n"])
    writer.write([b"three\n"])
    wait_for(lambda: path.exists() and path.read_bytes().endswith(b"three\n"))
    writer.close()
    assert (path.read_bytes(), writer.dropped) == (b"one\nthree\n", 1)


@pytest.mark.parametrize("value", [".", "absent/access.log"])
def test_a_path_that_wont_do_is_a_config_error(tmp_path, value):
    (tmp_path / "mhs.ini").write_text(f"[server]\naccess_log = {value}\n")
    with pytest.raises(mhs.ConfigError, match="access_log"):
        load_config(tmp_path / "mhs.ini")
