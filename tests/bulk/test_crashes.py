"""However a run ends, the same command leaves each URL stored once, with its true bytes."""

import gzip
import json
import os
import random
import time
from contextlib import closing

import pytest

from mhs.bulk import ledger
from mhs.bulk.formats import FORMATS
from mhs.bulk.record import success
from mhs.bulk.storage import sync
from tests.bulk.conftest import html, run_here, targets
from tests.bulk.test_resume import File, on_a_small_disk
from tests.bulk.test_warc import responses
from tests.bulk.test_webdataset import samples
from tests.support.helpers import wait_for

PAGES = 60
KILLS = 2


def site(origin, count):
    """Pages that link to each other. Some are large, so that threads finish them out of order."""
    padding = random.Random(0).randbytes(150_000).hex()
    return [
        html(
            origin,
            f"/{n}.html",
            *(f"{child}.html" for child in range(8 * n + 1, min(8 * n + 9, count))),
            body=f"<p>This is page {n}.</p><!-- {padding if n % 9 == 8 else ''} -->",
        )
        for n in range(count)
    ]


def assert_each_once(run, urls, format):
    lines = run.manifest  # which asserts that no URL has two
    assert sorted(lines) == sorted(urls) and not any(line["error"] for line in lines.values())
    for number, url in enumerate(urls):
        line = lines[url]
        data = (run.folder / line["path"]).read_bytes()
        data = data[line.get("offset", 0) :][: line.get("length")]
        is_packed = line["path"].endswith(".gz")
        assert b"This is page %d." % number in (gzip.decompress(data) if is_packed else data)
    if format == "warc":
        assert [each[0] for each in responses(run.folder)] == sorted(urls)
    elif format == "webdataset":
        assert sorted(samples(run.folder)) == sorted(urls)
    elif format == "jsonl":
        pages = (run.folder / "pages.jsonl").read_text().splitlines()
        assert sorted(json.loads(page)["url"] for page in pages) == sorted(urls)
    elif format == "files":
        assert len(run.bodies) == len(urls)
    # A format may add a file of its own at the top, such as an index, but no shard.
    unlisted = run.files - {line["path"] for line in lines.values()} - {".mhs/frontier.db"}
    assert not [name for name in unlisted if "/" in name or name.startswith("mhs-")]


@pytest.mark.slow
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("command", ["fetch", "crawl"])
def test_kills_at_random_moments(command, format, origin, request):
    run, urls = request.getfixturevalue(command), site(origin, PAGES)
    arguments = [*(urls if command == "fetch" else urls[:1]), "--format", format]
    chance = random.Random(f"{command} {format}")
    for _ in range(KILLS):
        moment = len(origin.requests) + chance.randint(5, PAGES // 2)
        process = run.start(*arguments)
        while len(origin.requests) < moment and process.poll() is None:
            time.sleep(0.001)
        time.sleep(chance.random() / 100)
        process.kill()
        process.communicate()

    def rerun():  # a killed run's helper processes may hold the folder for a moment
        status, _, said = run_here(command, "-o", run.folder, *arguments)
        assert status == 0 or "already running" in said, said
        return status == 0

    wait_for(rerun)
    assert_each_once(run, urls, format)


def killed_when_all_is_listed(fetch, urls, format):
    process = fetch.start("-i", "-", "--format", format)
    print(*urls, sep="\n", file=process.stdin, flush=True)
    fetch.wait_for_lines(len(urls))
    process.kill()
    process.communicate()


@pytest.mark.slow
@pytest.mark.parametrize("format", FORMATS)
def test_bytes_that_missed_the_disk_are_fetched_again(fetch, origin, format, monkeypatch):
    urls = site(origin, 3)
    killed_when_all_is_listed(fetch, urls, format)
    line = fetch.manifest[urls[1]]
    with open(fetch.folder / line["path"], "r+b") as file:
        file.seek(line.get("offset", 0))
        file.write(bytes(10))
    targets(origin)
    assert "left them damaged: 1" in fetch.here(*urls, "--format", format)
    assert targets(origin) == ["/1.html"]
    assert_each_once(fetch, urls, format)
    monkeypatch.setattr(ledger, "is_damaged", pytest.fail)  # a finished folder is not read again
    fetch.here(*urls, "--format", format)


def test_only_what_is_newer_than_the_last_sync_is_read_again(tmp_path, monkeypatch):
    monkeypatch.setattr(sync, "_INTERVAL", 0.01)
    synced = []
    monkeypatch.setattr(sync, "_sync_file_system", synced.append)
    (tmp_path / ".mhs").mkdir()
    record = success("id", "http://h/a", 200, 1, "another sum").replace(path="a")

    def is_read_and_found_damaged():
        return sync.is_damaged(str(tmp_path), record, sync.DiskSync(str(tmp_path)).unsynced_since)

    with closing(sync.DiskSync(str(tmp_path))) as disk:
        disk.begin()
        (tmp_path / "a").write_text("a")
        wait_for(lambda: not is_read_and_found_damaged())
    assert synced
    (tmp_path / "a").write_text("b")
    assert is_read_and_found_damaged()


def test_a_partial_file_is_continued_from_its_last_true_byte(fetch, origin):
    file = File(origin)
    file.interrupt(fetch)
    part = max((fetch.folder / ".mhs/parts").glob("*/*"), key=lambda path: path.stat().st_size)
    size = part.stat().st_size
    os.truncate(part, 100_001)
    os.truncate(part, size)  # it has its length, but not its last blocks
    fetch.here(file.url)
    assert fetch.body(file.url) == file.body and file.ranges == [False, True]


@pytest.mark.parametrize("format", ["warc", "webdataset"])
def test_a_full_disk_leaves_no_page_twice(fetch, origin, format):
    urls = site(origin, PAGES)
    said = on_a_small_disk(fetch, "600k", *urls, "--format", format)
    assert "No space left on device" in said and "status 1" in said
    assert_each_once(fetch, urls, format)
