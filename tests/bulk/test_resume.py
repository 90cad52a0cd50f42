"""The same command finishes the job."""

import hashlib
import json
import shutil
import signal
import subprocess
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.support.helpers import missing
from tests.support.routes import content, serve_file

SIZE = 2_000_000
SAMPLE = Path(__file__).with_name("manifest-v1.jsonl")


class File:
    """A large file whose first download stalls half way. `answer` serves all later ones."""

    def __init__(self, origin, first=serve_file):
        self.body = content(SIZE)
        self.answer = serve_file
        self.requests = []
        self._first = first
        self.url = origin.route("/large.bin", self._serve)

    def _serve(self, exchange):
        self.requests.append(exchange)
        if len(self.requests) == 1:
            exchange.query |= {"fault": "stall", "after": SIZE // 2}
            self._first(exchange, self.body)
        self.answer(exchange, self.body)

    def interrupt(self, fetch, *arguments, how=signal.SIGKILL):
        process = fetch.start(self.url, *arguments)
        fetch.wait_for_part(SIZE // 4)
        process.send_signal(how)
        fetch.finish(process, status=130 if how == signal.SIGINT else -how)
        assert all(path.startswith(".mhs/") for path in fetch.files)

    @property
    def ranges(self):
        return ["range" in exchange.headers for exchange in self.requests]


@pytest.mark.slow
def test_a_real_site_is_mirrored_byte_for_byte_across_a_kill(fetch, site):
    paths = [path.relative_to(site.root) for path in site.root.rglob("*") if path.is_file()]
    listed = fetch.list(site.url(quote(str(path))) for path in paths)
    process = fetch.start(*listed, "--rate=300")
    fetch.wait_for_lines(50)
    process.kill()
    process.wait()
    mirror = fetch.folder / f"127.0.0.1+http+{site.port}"
    early = {path: (mirror / path).stat().st_ino for path in paths if (mirror / path).exists()}
    assert 50 <= len(early) < len(paths) / 2
    assert all((mirror / path).read_bytes() == (site.root / path).read_bytes() for path in early)

    before = len(site.requests)
    fetch(*listed)
    assert len(site.requests) - before <= len(paths) - 50 + 16
    assert len(fetch.bodies) == len(fetch.files) == len(paths)
    assert all((mirror / path).read_bytes() == (site.root / path).read_bytes() for path in paths)


def test_a_second_run_fetches_only_what_failed_or_is_damaged(fetch, origin):
    good, gone, cut = (origin.url(f"/bytes/100/{name}") for name in ("good", "gone", "cut"))
    flaky, other = origin.url("/flaky/1"), origin.url("/status/404")
    fetch(*fetch.list([good, gone, cut, flaky, other, "a typo"]), "--retries=0", status=1)
    (fetch.folder / fetch.manifest[gone]["path"]).unlink()
    (fetch.folder / fetch.manifest[cut]["path"]).write_bytes(b"")
    with (fetch.folder / "manifest.jsonl").open("a") as manifest:
        manifest.write('{"version":1,"id":"0123')
    origin.requests[:] = origin.seen(flaky)
    fetch(*fetch.list([good, gone, cut, flaky]))
    assert sorted(origin.url(x.target) for x in origin.requests[1:]) == sorted([gone, cut, flaky])
    assert fetch.manifest.keys() == {good, gone, cut, flaky, other}
    assert [fetch.body(url) for url in (good, gone, cut)] == [content(100)] * 3


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_large_file_is_continued(fetch, origin, how):
    file = File(origin)
    file.interrupt(fetch, how=how)
    fetch(file.url)
    assert fetch.body(file.url) == file.body and len(fetch.files) == 1
    assert file.ranges == [False, True] and file.requests[1].sent <= SIZE * 3 / 4 + 1
    assert fetch.manifest[file.url]["status"] == 200


def test_a_failed_file_is_continued_through_a_server_and_a_redirect(fetch, make_origin, server):
    file = File(make_origin())
    url = make_origin().url("/redirect", to=file.url)
    arguments = url, "--retries=0", "--server", f"127.0.0.1:{server.user_port}"
    fetch(*arguments, "--stall-timeout=1", status=1)
    fetch(*arguments)
    assert fetch.body(url) == file.body and file.ranges == [False, True]


@pytest.mark.slow
def test_a_slow_redirect_leaves_the_partial_file_alone(fetch, origin, where):
    def break_off(exchange, body):
        exchange.query["fault"] = "cut"
        serve_file(exchange, body)

    file = File(origin, first=break_off)
    url = origin.url("/redirect", to=file.url, drip=0.03)
    fetch(url, "--retries=0", *where, status=1)
    fetch(url, *where)
    assert fetch.body(url) == file.body and file.ranges == [False, True]


def test_a_redirect_that_is_not_followed_replaces_the_partial_file(fetch, origin):
    file = File(origin)
    file.interrupt(fetch)
    file.answer = lambda exchange, _: exchange.reply(302, "moved", {"Location": "/text"})
    fetch(*fetch.list([{"url": file.url, "follow_redirects": False}]))
    assert fetch.body(file.url) == b"moved" and len(fetch.files) == 1


@pytest.mark.parametrize(("ranges", "status"), [(True, 0), (False, 1)])
def test_a_retry_keeps_what_has_come_and_still_counts(fetch, origin, ranges, status):
    body = content(8_000_000)

    def answer(exchange):
        if not (ranges and "range" in exchange.headers):
            exchange.query |= {"fault": "cut", "after": 5_000_000}
        serve_file(exchange, body, ranges=ranges)

    url = origin.route("/large.bin", answer)
    fetch(url, "--retries=1", status=status)
    # On a busy machine the engine's own retry may begin before it is ended.
    assert ["range" in x.headers for x in origin.requests] in ([False, True], [False, False, True])
    if ranges:
        assert fetch.body(url) == body and origin.requests[-1].headers["range"] == "bytes=5000000-"
    else:
        assert fetch.manifest[url]["error"] == "truncated"


@pytest.mark.slow
@pytest.mark.parametrize("runs", [1, 2])
@pytest.mark.parametrize("cut", [64 << 10, 200_000])
def test_a_download_that_is_cut_early_is_continued(fetch, origin, where, cut, runs):
    def answer(exchange):
        if "range" not in exchange.headers:
            exchange.query |= {"fault": "cut", "after": cut}
        serve_file(exchange, content(SIZE))

    url = origin.route("/large.bin", answer)
    if runs == 2:
        fetch(url, "--retries=0", *where, status=1)
    fetch(url, "--retries=1", *where)
    assert fetch.body(url) == content(SIZE)
    assert (
        origin.requests[-1].headers["range"] == f"bytes={cut - (runs - 1)}-"
    )  # a rerun asks for the last byte again


def ignoring_range(exchange, body):
    serve_file(exchange, body, ranges=False)


def ignoring_if_range(exchange, body):
    exchange.headers.pop("if-range", None)
    serve_file(exchange, body)


def with_another_range(exchange, body):
    if "range" in exchange.headers:
        exchange.headers["range"] = "bytes=5-"
    serve_file(exchange, body)


def with_a_short_range(exchange, body):
    if "range" in exchange.headers:
        exchange.headers["range"] += str(SIZE // 2 + 1000)
    serve_file(exchange, body)


@pytest.mark.parametrize(
    ("answer", "size", "seed"),
    [
        (serve_file, SIZE, "changed"),
        (serve_file, 10, "changed"),
        (ignoring_range, SIZE, 0),
        (ignoring_if_range, SIZE, "changed"),
        (ignoring_if_range, 10, "changed"),
        (with_another_range, SIZE, 0),
        (with_a_short_range, SIZE, 0),
    ],
)
def test_a_file_that_cannot_be_continued_starts_again(fetch, origin, answer, size, seed):
    file = File(origin)
    file.interrupt(fetch)
    file.answer, file.body = answer, content(size, seed)
    fetch(file.url)
    assert fetch.body(file.url) == file.body and len(fetch.files) == 1


@pytest.mark.parametrize("headers", [{}, {"ETag": 'W/"1"'}])
def test_without_a_validator_no_range_is_asked_for(fetch, origin, headers):
    file = File(origin, first=lambda exchange, body: exchange.reply(200, body, headers))
    file.interrupt(fetch)
    fetch(file.url)
    assert fetch.body(file.url) == file.body and file.ranges == [False, False]


def test_a_damaged_part_is_caught_by_the_checksum_and_fetched_anew(fetch, origin):
    file = File(origin)
    file.interrupt(fetch)
    part = max((fetch.folder / ".mhs/parts").glob("*/*"), key=lambda path: path.stat().st_size)
    part.write_bytes(b"damage" + part.read_bytes()[6:])
    fetch(*fetch.list([f"{file.url} {hashlib.sha256(file.body).hexdigest()}"]))
    assert fetch.body(file.url) == file.body and file.ranges == [False, True, False]


def test_a_second_run_at_the_same_time_is_refused(fetch, origin):
    gate = origin.gate()
    first = fetch.start(gate.url)
    gate.wait()
    assert "already running" in fetch(origin.url(), status=1)
    gate.release()
    fetch.finish(first)
    assert fetch.bodies == {gate.url: gate.body}


def test_writes_that_fail_leave_a_valid_manifest_and_can_be_made_up(fetch, origin):
    # The limit on a file's size stops first the large file and then the manifest.
    large = origin.url(f"/bytes/{SIZE}")
    small = [origin.url("/text", body=number, pad="x" * 2000) for number in range(300)]
    limit = ["bash", "-c", 'ulimit -f 400 && exec "$@"', "bash"]
    assert "storage" in fetch(large, prefix=limit, status=1)
    assert "can't write" in fetch(*fetch.list(small), prefix=limit, status=1)
    assert 1 < len(fetch.manifest) < 300
    fetch(large, *fetch.list(small))
    assert fetch.bodies == {large: content(SIZE)} | {u: b"%d" % n for n, u in enumerate(small)}
    assert origin.seen(large)[1].headers["range"] == "bytes=409599-"


def on_a_small_disk(fetch, size, *arguments):
    """Run until the disk is full, and again with more room. Gives what both runs have said."""
    alone = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*alone, "true"]).returncode:
        missing("a small file system needs a mount namespace")
    script = f"""
        mkdir out && mount -t tmpfs -o size={size} none out || exit 9
        "$@"; echo "status $?" >&2
        mount -o remount,size=64m out && "$@" && cp -a out copy
    """
    said = fetch(*arguments, prefix=[*alone, "sh", "-c", script, "sh"], cwd=fetch.home)
    fetch.folder = fetch.home / "copy"
    return said


def test_a_full_disk_stops_the_run(fetch, origin):
    urls = {origin.url(f"/bytes/{size}", n=n): size for n in range(40) for size in (9000, 400_000)}
    said = on_a_small_disk(fetch, "2m", *fetch.list(urls))
    assert "No space left on device" in said and "status 1" in said
    assert fetch.bodies == {url: content(size) for url, size in urls.items()}
    assert len(fetch.files) == len(urls)


def test_a_version_1_manifest_is_understood(fetch, origin):
    records = [json.loads(line) for line in SAMPLE.read_text().splitlines()]
    fetch.folder.mkdir()
    shutil.copy(SAMPLE, fetch.folder / "manifest.jsonl")
    files = [record for record in records if record["path"] and "offset" not in record]
    for record in files:
        (fetch.folder / record["path"]).parent.mkdir(parents=True, exist_ok=True)
        (fetch.folder / record["path"]).write_bytes(b"ok")
    # The sample's port is closed, so this succeeds only if every URL counts as done.
    fetch(*(record["url"] for record in files), "--retries=0")
    assert list(fetch.manifest.values()) == [record for record in records if record["id"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"version": 2}\n', "upgrade mhs"), ('{"name": "mine"}\n', "not written by"), ("x", "not")],
)
def test_a_manifest_of_another_kind_is_left_alone(fetch, origin, text, message):
    fetch.folder.mkdir()
    (fetch.folder / "manifest.jsonl").write_text(text)
    assert message in fetch(origin.url(), status=1)
    assert (fetch.folder / "manifest.jsonl").read_text() == text
