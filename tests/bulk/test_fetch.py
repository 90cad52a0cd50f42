"""The command as a whole: input, output and manners."""

import contextlib
import hashlib
import os
import pty
import re
import select
import subprocess
import sys

import pytest

from tests.bulk.conftest import overlapping
from tests.support.helpers import free_port, wait_for
from tests.support.routes import content

LARGE = 5_000_000


@pytest.fixture(params=["embedded", "server"])
def where(request):
    if request.param == "embedded":
        return ()
    return "--server", f"127.0.0.1:{request.getfixturevalue('server').user_port}"


def test_urls_become_files_and_a_quiet_run_says_nothing(fetch, origin, where):
    expected = {origin.url(f"/bytes/{n}/a/b.bin"): content(n) for n in (0, 1000, 300_000, LARGE)}
    expected[origin.url("/gzip/400000")] = content(400_000)
    expected[origin.url("/drip/5", drip=0.1)] = content(5)
    expected[origin.url("/hops/2")] = b"ok"
    expected |= {origin.url("/text", body=body): body.encode() for body in ("1", "2", "../é")}
    first, *others = expected
    assert fetch(first, "-i", "-", *where, stdin="\n".join(others)) == ""
    assert fetch.bodies == expected
    manifest = fetch.manifest
    assert fetch.files == {record["path"] for record in manifest.values()}
    assert manifest[first]["path"] == f"127.0.0.1+http+{origin.port}/bytes/0/a/b.bin"
    assert manifest[origin.url("/hops/2")]["final_url"] == origin.url("/hops/0")
    assert {(record["version"], record["status"]) for record in manifest.values()} == {(1, 200)}


def test_each_failure_has_a_line_and_no_file(fetch, origin, where):
    expected = {
        origin.url("/status/404"): "http_status",
        origin.url(f"/bytes/{LARGE // 10}", status=404): "http_status",
        origin.url("/truncated/1000"): "truncated",
        origin.url("/truncated/900000", chunked=1): "truncated",
        origin.url("/endless"): "too_large",
        origin.url("/bomb/100"): "too_large",
        origin.url("/loop"): "too_many_redirects",
        f"http://127.0.0.1:{free_port()}/": "connect",
        "file:///etc/passwd": "bad_scheme",
        "not a \x1b[31mURL": "bad_url",
    }
    said = fetch(*fetch.list(expected), "--retries=0", "--max-size=1M", *where, status=1)
    manifest = fetch.manifest
    assert {url: record["error"] for url, record in manifest.items()} == expected
    assert [manifest[url]["line"] for url in expected] == list(range(1, 11))
    assert {(r["state"], r["path"], r["sha256"]) for r in manifest.values()} == {
        ("failed", None, None)
    }
    assert fetch.files == set()
    assert "10 failed" in said and "2 http_status 404" in said and "line 10: not a \\x1b" in said


def test_timeouts(fetch, origin):
    stalls, drips = origin.url("/stall"), origin.url("/drip/1000", drip=0.02)
    fetch(stalls, drips, "--retries=0", "--stall-timeout=0.8", "--timeout=1.5", status=1)
    assert [fetch.manifest[url]["error"] for url in (stalls, drips)] == ["stalled", "timeout"]


def test_a_name_that_does_not_exist_is_asked_for_once(fetch, origin, names):
    absent, present = origin.url(host="missing.a.test"), origin.url(host="a.test")
    fetch(absent, present, "--dns-servers", names.address, status=1)
    assert fetch.manifest[absent]["message"] == "can't resolve missing.a.test: no such name"
    assert fetch.body(present) == b"ok"
    assert names.queries.count("missing.a.test") == 1


def test_a_retry_starts_the_file_over(fetch, origin):
    def answer(exchange):
        if len(origin.seen(exchange.path)) == 1:
            exchange.query |= {"fault": "cut", "after": 900_000}
            exchange.reply(200, content(LARGE, "first"))
        exchange.reply(200, content(int(exchange.path[3:])))

    origin.route("/n/*", answer)
    expected = {origin.url(f"/n/{size}"): content(size) for size in (0, 10, 400_000)}
    fetch(*expected)
    assert fetch.bodies == expected and len(fetch.files) == 3


def test_a_repeated_url_is_fetched_once_and_each_spelling_has_a_line(fetch, origin):
    url = origin.page("/caf%C3%A9.txt", "ok")
    spellings = [url, f"{url}#top", origin.url("/x/../café.txt")]
    for _ in range(2):
        fetch(*fetch.list(spellings * 2))
        assert fetch.bodies == dict.fromkeys(spellings, b"ok")
    assert len(origin.requests) == len(fetch.files) == 1


def test_a_name_from_the_server_is_never_used(fetch, origin):
    url = origin.url("/bytes/5/a.bin", header="Content-Disposition:attachment; filename=../../x")
    fetch(url, origin.url("/redirect", to="/bytes/5/..%2F..%2F..%2Fy"))
    assert os.listdir(fetch.home) == ["out"]
    assert all(re.search(r"/(a@header|redirect@to)=[^/]*$", path) for path in fetch.files)


def test_checksums_are_verified(fetch, origin):
    rows, expected = ["url,checksum"], {}
    for size in 1000, 1_000_000:
        for algorithm in "sha256", "md5":
            for seed, error in (0, None), (1, "checksum"):
                url = origin.url(f"/bytes/{size}/{algorithm}", seed=seed)
                rows.append(f"{url},{hashlib.new(algorithm, content(size)).hexdigest()}")
                expected[url] = error
    for requests in 8, 12:
        fetch(*fetch.list(rows, "list.csv"), status=1)
        assert {url: record["error"] for url, record in fetch.manifest.items()} == expected
        assert (len(fetch.files), len(origin.requests)) == (4, requests)


def test_a_checksum_on_a_repeated_or_finished_url_counts_too(fetch, origin):
    url = origin.url("/text")
    fetch(*fetch.list([url, f"{url} {'0' * 64}"]), status=1)
    assert fetch.manifest[url]["error"] == "checksum"
    fetch(url)
    fetch(*fetch.list([f"{url} {'0' * 64}"]), status=1)
    assert fetch.manifest[url]["error"] == "checksum"


@pytest.mark.parametrize(("body", "status"), [(b"ok", 0), (b"other", 1)])
def test_a_repeated_url_may_bring_another_algorithm(fetch, origin, body, status):
    url = origin.url("/text")
    fetch(*fetch.list([url, f"{url} {hashlib.md5(body).hexdigest()}"]), status=status)
    assert fetch.manifest[url]["error"] == ("checksum" if status else None)
    assert len(origin.seen("/text")) == 1


@pytest.mark.parametrize("size", [10, LARGE])
def test_a_range_is_a_file_only_if_it_was_asked_for(fetch, origin, size):
    def ranged(total):
        header = f"Content-Range:bytes 0-{size - 1}/{total}"
        return origin.url(f"/bytes/{size}", status=206, header=header)

    piece, whole, asked = ranged(2 * size), ranged(size), origin.url("/bytes/100")
    lines = [{"url": piece}, {"url": whole}, {"url": asked, "headers": {"Range": "bytes=0-9"}}]
    fetch(*fetch.list(lines), status=1)
    assert fetch.manifest[piece]["error"] == "truncated"
    assert (fetch.body(whole), fetch.body(asked)) == (content(size), content(10))
    assert len(fetch.files) == 2


def test_json_lines_set_options_and_passwords_stay_out_of_the_manifest(fetch, origin):
    url, private = origin.url("/echo"), origin.url("/basic/me/pw", host="me:pw@127.0.0.1")
    lines = [{"url": url, "body": body, "headers": {"X-Own": "2"}} for body in "ab"]
    lines += [{"url": private}, {"url": origin.url("/text"), "discard_body": True}]
    fetch(*fetch.list(lines), "--list-options", "-H", "X-Own: 1", "-H", "X-All: 1", "-A", "bot/2")
    posts = origin.seen("/echo")
    assert sorted(post.body for post in posts) == [b"a", b"b"]
    assert {(x.headers["x-own"], x.headers["x-all"], x.headers["user-agent"]) for x in posts} == {
        ("2", "1", "bot/2")
    }
    assert len(fetch.files) == 3
    manifest = (fetch.folder / "manifest.jsonl").read_text()
    assert "me:***@" in manifest and "me:pw" not in manifest


def test_no_body_checks_links_only(fetch, origin):
    shy = origin.route("/shy", lambda x: x.reply(405 if x.method == "HEAD" else 200, "ok"))
    large, missing = origin.url(f"/bytes/{LARGE}"), origin.url("/status/404")
    fetch(large, shy, missing, "--no-body", status=1)
    states = {url: (r["state"], r["status"]) for url, r in fetch.manifest.items()}
    assert states == {large: ("received", 200), shy: ("received", 200), missing: ("failed", 404)}
    assert fetch.files == set() and [x.method for x in origin.seen(large)] == ["HEAD"]
    fetch(shy)
    assert fetch.body(shy) == b"ok"


def test_a_pipe_is_read_as_it_fills(fetch, origin):
    gate = origin.gate()
    process = fetch.start("-i", "-")
    print(gate.url, file=process.stdin, flush=True)
    gate.wait()
    gate.release()
    fetch.wait_for_lines(1)
    fetch.finish(process, stdin=origin.url("/text"))
    assert fetch.bodies == {gate.url: gate.body, origin.url("/text"): b"ok"}


@pytest.mark.slow
def test_a_list_sorted_by_host_keeps_all_hosts_busy(fetch, make_origin, where):
    origins = [make_origin(f"127.0.0.{number}") for number in (1, 2, 3)]
    gates = [origin.gate(1) for origin in origins]
    urls = [f"{gate.url}&n={number}" for gate in gates for number in range(3000)]
    fetch.start(*fetch.list(urls), *where)
    for gate in gates:
        gate.wait(16)
    assert [origin.peak for origin in origins] == [16, 16, 16]


@pytest.mark.parametrize("option", ["--parallel", "--per-host"])
def test_limits(fetch, origin, where, option):
    page = overlapping(origin, 3, seconds=0.03)
    fetch(*(f"{page}?{number}" for number in range(12)), option, 3, *where)
    assert (origin.peak, len(origin.requests)) == (3, 12)


def test_rate(fetch, origin, where):
    fetch(*(origin.url("/text", n=number) for number in range(16)), "--rate", "1200/m", *where)
    assert origin.requests[-1].time - origin.requests[0].time > 0.4


def test_a_host_that_asks_for_a_pause_takes_no_slot_from_the_others(fetch, make_origin):
    busy, other = make_origin(), make_origin("127.0.0.2")
    urls = [busy.url("/status/429", retry_after=60, n=number) for number in range(600)]
    urls += [other.url("/text", n=number) for number in range(20)]
    fetch.start(*fetch.list(urls), "--parallel=4")
    other.wait_for_requests(20)
    assert len(busy.requests) <= 4


def test_more_transfers_than_descriptors(fetch, origin):
    urls = [origin.url("/bytes/300000", n=number) for number in range(80)]
    limit = ["sh", "-c", 'ulimit -n 64 && exec "$@"', "sh"]
    fetch(*fetch.list(urls), "--per-host=0", "--retries=0", prefix=limit)
    assert len(fetch.bodies) == 80


def test_proxy_and_certificates(fetch, origin, tls_origin, authority):
    behind = f"http://127.0.0.1:{free_port()}/page"
    origin.page(behind, "through the proxy")
    fetch(behind, "--proxy", origin.url(""))
    fetch(tls_origin.url(), "--cacert", authority.ca_file)
    assert fetch.bodies == {behind: b"through the proxy", tls_origin.url(): b"ok"}


@pytest.mark.parametrize("flags", [[], ["--robots"]])
def test_redirects_are_followed_alike_with_and_without_robots(fetch, origin, flags):
    origin.page("/robots.txt", "")
    origin.page("/caf%E9", "found")
    private = origin.url("/basic/ada/secret").replace("//", "//ada:secret@")
    with_login = origin.url("/redirect", to=private)
    head = b"HTTP/1.1 302 Found\r\nLocation: /caf\xe9\r\nContent-Length: 0\r\n\r\n"
    not_utf8 = origin.route("/latin", lambda exchange: exchange.send(head))
    malformed = origin.url("/redirect", to="http://[")
    fetch(with_login, not_utf8, malformed, *flags, status=1)
    assert fetch.manifest[with_login]["status"] == 200
    assert fetch.body(not_utf8) == b"found"
    assert fetch.manifest[malformed]["message"].startswith("bad redirect: ")


def test_robots(fetch, make_origin):
    strict, silent, broken = (make_origin(f"127.0.0.{number}") for number in (1, 2, 3))
    rules = "User-agent: *\nDisallow: /\n\nUser-agent: mhs\nDisallow: /echo\nCrawl-delay: 0.05\n"
    strict.page("/robots.txt", rules)
    broken.page("/robots.txt", "", status=500)
    expected = {strict.url("/text", n=number): None for number in range(3)}
    expected |= {strict.url("/echo", n=number): "robots" for number in range(500)}
    expected |= {
        silent.url("/redirect", to=strict.url("/echo")): "robots",
        silent.url("/redirect", to=strict.url("/text/moved")): None,
        silent.url("/loop"): "too_many_redirects",
        silent.url("/basic/me/pw", host="me:***@127.0.0.2"): "http_status",
        broken.url("/text"): "robots",
    }
    fetch(*fetch.list(expected), "--robots", "--retries=0", "-H", "X-Key: secret", status=1)
    assert {url: record["error"] for url, record in fetch.manifest.items()} == expected
    pages = [x for x in strict.requests if x.path != "/robots.txt"]
    assert sorted(x.path for x in pages) == [*["/text"] * 3, "/text/moved"]
    assert pages[-1].time - strict.seen("/robots.txt")[0].time > 0.14
    assert "x-key" not in strict.seen("/text/moved")[0].headers
    # Once with the key, and once for those that a redirect has brought without it.
    assert sorted("x-key" in x.headers for x in strict.seen("/robots.txt")) == [False, True]
    assert [x.path for x in broken.requests] == ["/robots.txt"]


def test_progress_on_a_terminal(fetch, origin):
    url = origin.url("/bytes/2000000/[bold]large.bin", drip=0.05, piece=10_000)
    near, far = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "140"}
    process = fetch.start(url, origin.url("/status/404"), stderr=far, env=environment)
    os.close(far)
    screen = bytearray()

    def shows(pattern):
        with contextlib.suppress(OSError):
            while select.select([near], [], [], 0)[0] and (data := os.read(near, 1 << 16)):
                screen.extend(data)
        return re.search(pattern, screen.decode(errors="replace"))

    try:
        wait_for(
            lambda: shows(r"1 of 2  1 failed  \d+ kB/s .*\d:\d\d left"), message=lambda: screen
        )
        wait_for(lambda: shows(r"kB of 2.0 MB.*\[bold\]large.bin"), message=lambda: screen)
        process.terminate()
        wait_for(lambda: shows("(?s)1 http_status 404.*interrupted"), message=lambda: screen)
        assert process.wait() == 143
    finally:
        os.close(near)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "nothing to fetch"),
        ("-i absent.txt", "can't read absent.txt"),
        ("two.csv", "add -i"),
        ("-i two.csv", "choose with --column"),
        ("URL -H Accept", "a name, a colon and a value"),
        ("URL --rate fast", "such as 5, 0.5 or 30/m"),
        ("URL --proxy gopher://x", "socks5h://HOST:PORT"),
        ("URL --server :1 --proxy env", "that server's config"),
        ("URL --dask=", "the scheduler's address"),
        ("URL --no-body --format warc", "nothing to put in a WARC file"),
    ],
)
def test_bad_usage_is_named_before_anything_is_written(fetch, origin, arguments, message):
    fetch.list(["a,b", f"{origin.url()},{origin.url()}"], "two.csv")
    arguments = arguments.replace("URL", origin.url()).split()
    assert message in fetch(*arguments, status=2, cwd=fetch.home)
    assert not fetch.folder.exists()


def test_the_folders_own_manifest_is_no_list(fetch, origin):
    fetch(origin.url("/text"))
    assert "use a copy" in fetch("-i", fetch.folder / "manifest.jsonl", status=2)


def test_no_server_there(fetch, origin):
    assert "mhs-server" in fetch(origin.url(), "--server", f"127.0.0.1:{free_port()}", status=1)


def test_a_plain_run_imports_nothing_heavy(fetch, origin):
    command = [sys.executable, "-X", "importtime", "-m", "mhs.cli.main", "fetch", origin.url()]
    log = subprocess.run([*command, "-o", fetch.folder], capture_output=True, text=True).stderr
    imported = set(re.findall(r"\| +(\w+)", log))
    assert "pycurl" in imported
    assert not imported & {"rich", "protego", "warcio", "dask", "distributed", "asyncio"}
