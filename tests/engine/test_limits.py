"""Limits, spilling and shortages. Each costs one transfer, while another client carries on."""

import os
import resource
import signal
import stat
import sys

import psutil
import pytest

import mhs
from tests.engine.helpers import errors, raw
from tests.support import content, gone, wait_for

MIB = 1 << 20
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit and /proc")


@pytest.mark.parametrize("framing", [{}, {"chunked": 1}, {"encoding": "gzip"}])
@pytest.mark.parametrize("limit", [1000, 700_000])
def test_max_body_is_exact(embed, origin, framing, limit):
    client = embed(max_body=limit)
    assert client.fetch(origin.url(f"/bytes/{limit}", **framing)).body == content(limit)
    page = client.fetch(origin.url(f"/bytes/{limit + 1}", **framing))
    assert (page.error, page.body) == ("too_large", b"")
    assert "max_body" in page.message


def test_requests_can_tighten_limits_but_not_loosen_them(embed, origin):
    assert embed().fetch(origin.url("/bytes/11"), max_body=10).error == "too_large"
    for loose in (0, 10**6):
        page = embed(max_body=10).fetch(origin.url("/bytes/11"), max_body=loose)
        assert page.error == "too_large"
        for clock, error in (("timeout", "timeout"), ("stall_timeout", "stalled")):
            assert (
                embed(**{clock: 0.02}).fetch(origin.url("/stall"), **{clock: loose}).error == error
            )
    client = embed(max_retries=2, retry_delay=0)
    assert client.fetch(origin.url("/status/503"), retries=100).attempts == 3


def test_endless_headers_and_trailers(client, origin):
    def endless(start, line):
        def answer(exchange):
            exchange.send(start)
            while True:
                exchange.send(line * 1000)

        return origin.route("/flood", answer)

    ok = b"HTTP/1.1 200 OK\r\n"
    trailers = ok + b"Transfer-Encoding: chunked\r\n\r\n0\r\n"
    floods = [(ok, b"A: b\r\n"), (ok, b"a"), (b"", b"HTTP/1.1 100 Go on\r\n\r\n")]
    for start, line in [*floods, (trailers, b"A: b\r\n")]:
        assert client.fetch(endless(start, line), timeout=3).error == "too_large", line


class Capped:
    """One instance, with a cap on its address space a little above what it starts with."""

    def __init__(self, server, origin):
        self.server, self.origin = server, origin
        [self.pid] = server.report().pids
        self.process = psutil.Process(self.pid)
        self.bystander = server.client()
        self.gate = origin.gate(100_000, after=10)
        self.bystander.do(f"get: {self.gate.url}")
        self.gate.wait()
        self.cap(resource.RLIMIT_AS, self.process.memory_info().vms + 100 * MIB)

    def cap(self, kind, most):
        resource.prlimit(self.pid, kind, (most, resource.prlimit(self.pid, kind)[1]))

    def spill_files(self):
        links = (f"/proc/{self.pid}/fd/{fd}" for fd in os.listdir(f"/proc/{self.pid}/fd"))
        return [x for x in links if os.path.realpath(x).startswith(str(self.server.spill_dir))]

    def check_that_nobody_else_suffered(self):
        self.gate.release()
        assert self.bystander.wait(self.gate.url) == "received"
        assert self.bystander.raw(self.gate.url) == self.gate.body
        assert self.server.report().pids == [self.pid]


@pytest.fixture(scope="module")
def make_small(make_module_server, tmp_path_factory):
    def make():
        folder = tmp_path_factory.mktemp("spill")
        server = make_module_server(
            scheduler={"instance_max": 1},
            engine={"max_body": "40MiB", "spill_dir": folder},
            limits={"max_memory": "2MiB", "max_disk": "50MiB", "max_post": "1MiB"}
            | {"max_header": "8KiB", "max_pages": 200},
        )
        server.spill_dir = folder
        return server

    return make


@pytest.fixture(scope="module")
def small(make_small):
    return make_small()


@pytest.fixture
def capped(small, origin):
    if sys.platform != "linux":
        pytest.skip("needs prlimit and /proc")
    capped = Capped(small, origin)
    before = {
        k: resource.prlimit(capped.pid, k) for k in (resource.RLIMIT_FSIZE, resource.RLIMIT_NOFILE)
    }
    yield capped
    for kind, limits in before.items():
        resource.prlimit(capped.pid, kind, limits)
    capped.check_that_nobody_else_suffered()
    capped.bystander.close()


def why_failed(line, url):
    line.do(f"get: {url}")
    assert line.wait(url).startswith("Error")
    return next(fact for fact in line.lines(f"info: {url}") if fact.startswith("error: "))


@pytest.mark.parametrize("path", ["/endless", "/bomb/400"])
def test_a_body_without_end_stops_at_max_body(capped, small, connect, origin, path):
    with small.client() as line:
        assert "max_body" in why_failed(line, origin.url(path))
    assert connect(small).fetch(origin.url(path), discard_body=True).error == "too_large"


def test_many_bombs_at_once(capped, small, connect, origin):
    pages = connect(small).fetch_all([origin.url("/bomb/400")] * 20, max_body=2 * MIB)
    assert [page.error for page in pages] == ["too_large"] * 20


def test_bombs_for_a_client_that_does_not_read(capped, small, origin):
    with small.client() as line:
        line.send("stream", *[origin.url("/bomb/400")] * 20)
        origin.wait_for_requests(20, "/bomb")
        wait_for(lambda: all(seen.sent or seen.ended for seen in origin.seen("/bomb")))
        assert capped.bystander.fetch(origin.url("/delay/0.1")) == b"ok"


def test_a_client_that_does_not_read_holds_up_only_its_own_transfers(capped, small, origin):
    with small.client() as line:
        line.send("stream", *[origin.url("/endless")] * 10)
        flooding = origin.wait_for_requests(10, "/endless")

        def sent():
            assert capped.bystander.fetch(origin.url("/delay/0.05")) == b"ok"
            return sum(seen.sent for seen in flooding)

        wait_for(lambda: sent() == sent())
        assert not origin.hangups


def test_max_header_and_max_post(capped, small, connect, origin):
    client = connect(small)
    refused = [
        client.fetch(origin.url("/echo"), headers={"A": "a" * 9000}),
        client.fetch(raw(origin, b"HTTP/1.1 200 OK\r\nA: %b\r\n\r\n" % (b"a" * 9000))),
        client.fetch(origin.url("/echo"), body=bytes(MIB + 1)),
        client.fetch(origin.url("/echo"), body=bytes(16 * MIB)),
    ]
    assert {page.error for page in refused} == {"too_large"}
    assert ["max_header" in page.message for page in refused] == [True, True, False, False]
    assert not origin.seen("/echo")
    assert client.fetch(origin.url(), body=bytes(MIB)).ok


def test_held_pages_spill_to_disk_and_come_back_exactly(capped, small, origin):
    pages = {
        origin.url(f"/bytes/{150_000 + n}", seed=n): content(150_000 + n, n) for n in range(60)
    }
    with small.client() as line:
        for batch in (list(pages)[:40], list(pages)[40:]):
            for url in batch:
                line.do(f"get: {url}")
            wait_for(lambda: line.value("more") == "0")
            for url in batch[::2]:  # leaves holes for the next batch
                line.do(f"kill: {url}")
                del pages[url]
        [spill] = capped.spill_files()
        assert (os.stat(spill).st_nlink, stat.S_IMODE(os.stat(spill).st_mode)) == (0, 0o600)
        assert {url: line.raw(url) for url in pages} == pages
    wait_for(lambda: not capped.spill_files())


def test_max_disk(capped, small, origin):
    first, second = origin.url("/bomb/30", n=1), origin.url("/bomb/30", n=2)
    with small.client() as line:
        line.do(f"get: {first}")
        assert line.wait(first) == "received"
        assert "max_disk" in why_failed(line, second)
        assert capped.bystander.fetch(origin.url()) == b"ok"
        line.do(f"kill: {first}")
        assert line.fetch(second) == bytes(30 * MIB)


def test_a_full_disk(capped, small, origin):
    capped.cap(resource.RLIMIT_FSIZE, 4 * MIB + 1)
    with small.client() as line:
        assert "storage" in why_failed(line, origin.url("/bomb/8"))
        assert line.fetch(origin.url("/bytes/3000000")) == content(3_000_000)


def test_without_descriptors_transfers_wait(capped, small, connect, origin, make_origin):
    other = make_origin()
    with small.client() as line:
        capped.cap(resource.RLIMIT_NOFILE, 3)
        line.do(f"get: {other.url()}")
        line.do(f"get: {other.url(n=2)} 0.15")
        assert line.wait(other.url(n=2)) == "timeout"
        assert line.value(f"status: {other.url()}") == "connecting"
        capped.cap(resource.RLIMIT_NOFILE, 1024)
        assert line.wait(other.url()) == "received"
        assert "attempts: 1" in line.lines(f"info: {other.url()}")


def test_post_is_not_resent_for_lack_of_descriptors(capped, small, origin):
    gate = origin.gate(fault="cut")
    with small.client() as line:
        assert line.fetch(origin.url()) == b"ok"
        line.send("stream", f'{{"url": "{gate.url}", "body": "x", "deadline": 2}}')
        gate.wait()
        capped.cap(resource.RLIMIT_NOFILE, 3)
        gate.release()
        assert line.reply().ok
        assert line.line().split()[5] == "reset"


def test_max_pages_slows_a_stream_without_losing_a_page(capped, small, connect, origin):
    pages = list(connect(small).fetch_all([origin.url()] * 500, concurrency=500))
    assert (len(pages), errors(pages)) == (500, [])


@linux_only
def test_spilled_pages_are_gone_after_a_crash(make_small, origin):
    server = make_small()
    capped = Capped(server, origin)
    capped.bystander.do(f"get: {origin.url('/bomb/8')}")
    assert capped.bystander.wait(origin.url("/bomb/8")) == "received"
    assert capped.spill_files() and not os.listdir(server.spill_dir)
    os.kill(capped.pid, signal.SIGKILL)
    wait_for(lambda: gone(capped.pid))
    assert not os.listdir(server.spill_dir)


def test_no_secret_reaches_the_log_or_a_reply(make_server, origin, closed_port):
    server = make_server(
        server={"token": "s3cret-token"},
        engine={"proxy": f"ann:s3cret@127.0.0.1:{closed_port}", "no_proxy": "127.0.0.1"},
    )
    paths = [origin.url(p) for p in ("/text", "/status/500", "/reset", "/loop", "/stall")]
    paths += [f"http://127.0.0.2:{closed_port}/", "http://127.0.0.1:99999/", "gopher://127.0.0.1/"]
    urls = [path.replace("://", "://ann:s3cret@") for path in paths]
    line, said = server.client(), []
    said += line.ask("auth: s3cret-typo").lines
    line.do("auth: s3cret-token")
    for url in urls:
        line.do(f"get: {url} 0.1")
    wait_for(lambda: line.value("more") == "0")
    for command in ["stack", "shortinfo", "success", "why", *(f"info: {url}" for url in urls)]:
        said += line.lines(command)
    with mhs.connect(server.host, server.user_port, token="s3cret-token") as client:
        for page in client.fetch_all(urls, deadline=0.1, headers={"X-Key": "s3cret"}):
            said += [page.message, page.final_url, repr(page)]
    assert server.stop() == 0
    assert "s3cret" not in "\n".join([*said, server.log])
