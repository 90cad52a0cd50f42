"""Output and lists in an object store, against moto's server."""

import gzip
import io
import json
import os
import random
import shutil
import signal
import sys
import tempfile
from contextlib import ExitStack
from itertools import count

import pyarrow.parquet
import pytest

from mhs.bulk.model import FolderError, Settings
from mhs.bulk.storage.s3 import lease
from mhs.bulk.storage.s3.objects import ObjectStorage
from mhs.files import new_token
from tests.bulk.conftest import Fetch, html, run_here, targets
from tests.bulk.test_cluster import Cluster
from tests.bulk.test_fetch_webdataset import bodies
from tests.bulk.test_processes import children
from tests.bulk.test_warc import archived
from tests.support.helpers import wait_for
from tests.support.routes import content
from tests.support.s3 import s3_server

pytestmark = pytest.mark.slow
SHARDS = "--format=webdataset"


@pytest.fixture(scope="module")
def server():
    with s3_server() as server:
        yield server


class Prefix(Fetch):
    """Runs commands into a prefix of its own."""

    def __init__(self, server, home, stack):
        super().__init__(home, stack)
        self.server, self.name = server, f"sets/{new_token()}"
        self.folder = f"s3://bucket/{self.name}"

    @property
    def keys(self):
        return self.server.keys(self.name)

    def get(self, key):
        return self.server.get(f"{self.name}/{key}")

    def wait_for_journal(self, lines):
        def journalled():
            segments = [gzip.decompress(self.get(key)) for key in self.keys if "journal/" in key]
            return sum(each.count(b'"state"') for each in segments)

        wait_for(lambda: journalled() >= lines)

    def copy(self):
        """What is stored, as a local folder. Its manifest must list only shards that are there."""
        local = Fetch(self.home, self._stack)
        shutil.rmtree(local.folder, ignore_errors=True)
        local.folder.mkdir()
        for key in self.keys:
            if not key.startswith(".mhs/"):
                (local.folder / key).write_bytes(self.get(key))
        if (local.folder / "manifest.jsonl").exists():
            assert {line["path"] for line in local.manifest.values()} <= {None, *local.files}
        return local


@pytest.fixture
def s3(server, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    (tmp_path / "temp").mkdir()
    for name, value in (server.variables | {"TMPDIR": str(tmp_path / "temp")}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(tempfile, "tempdir", None)
    server.refuse(None)
    with ExitStack() as stack:
        yield Prefix(server, tmp_path, stack)


@pytest.fixture
def impatient(monkeypatch):
    """A run in this process takes a standing lock at once."""
    monkeypatch.setattr(lease, "_ABANDONED_AFTER", 0)


def pages(origin, number, size=9000):
    return {origin.url(f"/bytes/{size + n}"): content(size + n) for n in range(number)}


def feed(process, urls):
    print(*urls, sep="\n", file=process.stdin, flush=True)


@pytest.mark.parametrize(("format", "read"), [("webdataset", bodies), ("warc", archived)])
def test_a_run_leaves_whole_shards_and_a_manifest(s3, origin, format, read):
    large = random.Random(0).randbytes(9 << 20)  # which goes in parts
    expected = pages(origin, 5) | {origin.page("/large", large): large}
    s3.here(*expected, f"--format={format}", "--shard-size=20kB")
    assert read(s3.copy()) == expected
    keys = s3.keys
    assert not [key for key in keys if key.startswith(".mhs")] and not os.listdir(s3.home / "temp")
    targets(origin)
    s3.here(*expected, f"--format={format}")
    assert (targets(origin), s3.keys) == ([], keys)


def test_a_killed_run_is_finished_elsewhere(s3, origin, impatient):
    expected = pages(origin, 7)
    process = s3.start("-i", "-", SHARDS, "--shard-size=20kB")
    feed(process, expected)
    s3.wait_for_journal(7)
    wait_for(lambda: len(s3.copy().files) == 3)
    process.kill()
    process.wait()
    (left,) = (s3.home / "temp").iterdir()
    for file in left.rglob("*.jsonl"):
        file.unlink()
    targets(origin)
    s3.here(*expected, SHARDS)
    assert bodies(s3.copy()) == expected and len(targets(origin)) == 1
    assert not left.exists()


def test_a_killed_crawl_keeps_its_links_and_a_refresh_its_changes(s3, origin, impatient):
    s3.command, gate = "crawl", origin.gate()
    leaves = [html(origin, f"/{name}", body=f"<p>About {name}</p>") for name in "ab"]
    start = html(origin, "/", *leaves, gate.url, body="<p>Home</p>")
    process = s3.start(start, "--format=jsonl", "--shard-size=1B")
    s3.wait_for_journal(3)
    wait_for(lambda: len(s3.copy().files) == 2)
    gate.wait()
    process.kill()
    process.wait()
    gate.release()
    targets(origin)
    s3.here(start, "--format=jsonl")
    assert len(targets(origin)) == 2  # the page of the open shard, and the one that was held
    assert {start, *leaves} <= {json.loads(x)["url"] for x in s3.get("pages.jsonl").splitlines()}
    s3.here(start, "--format=jsonl")
    assert targets(origin) == []
    html(origin, "/a", body="<p>News</p>")
    s3.here(start, "--format=jsonl", "--refresh")
    assert json.loads(s3.get("changes.jsonl")) == {"url": leaves[0], "change": "changed"}
    assert b"News" in s3.get("pages.jsonl") and s3.copy()


def test_a_store_may_begin_to_refuse_at_any_write(s3, origin, impatient):
    """Each refresh replaces a sample in the middle of a shard, which takes the most steps."""
    expected = {origin.page(f"/{name}", b"old"): b"old" for name in "abc"}
    s3.here(*expected, SHARDS, "-j1")
    for writes in count():
        body = f"new {writes}".encode()
        changed = list(expected)[writes % 3]
        expected[origin.page(changed[-2:], body)] = body
        s3.server.refuse("^(?!.*/lock$)", after=writes)
        status, _, said = run_here("fetch", "-o", s3.folder, SHARDS, "--refresh", "-q")
        assert not status or ("AccessDenied" in said and s3.folder in said)
        assert len(s3.copy().manifest) == 3
        s3.server.refuse(None)
        s3.here(*expected, SHARDS, "--refresh")
        assert bodies(s3.copy()) == expected
        assert not [key for key in s3.keys if key.startswith(".mhs")]
        if not status:
            break
    assert writes > 5


def test_refused_shards_are_not_listed(s3, origin):
    expected = pages(origin, 6)
    s3.server.refuse(r"(?<!open)/mhs-.*tar", after=1)
    assert "AccessDenied" in s3.here(*expected, SHARDS, "--shard-size=20kB", status=1)
    assert len(bodies(s3.copy())) == len(s3.copy().manifest) == 2
    s3.server.refuse(r"\.tar", status=503, times=2)  # which is retried
    s3.here(*expected, SHARDS)
    assert bodies(s3.copy()) == expected


def test_a_second_run_is_refused(s3, origin):
    first = s3.start("-i", "-", SHARDS)
    wait_for(lambda: ".mhs/lock" in s3.keys)
    assert "already running" in s3.here(origin.url(), SHARDS, status=1)
    assert not origin.requests
    s3.finish(first, stdin=origin.url("/bytes/5"))
    assert bodies(s3.copy()) == {origin.url("/bytes/5"): content(5)}


def test_a_run_that_has_lost_its_lock_writes_nothing(s3, origin, impatient):
    expected = pages(origin, 3)
    first = s3.start("-i", "-", SHARDS)
    feed(first, expected)
    s3.wait_for_journal(3)
    first.send_signal(signal.SIGSTOP)
    wait_for(lambda: run_here("fetch", "-o", s3.folder, SHARDS, *expected)[0] == 0)
    stored = {key: s3.get(key) for key in s3.keys}
    first.send_signal(signal.SIGCONT)
    assert "lost its lock" in s3.finish(first, status=1)
    assert {key: s3.get(key) for key in s3.keys} == stored and bodies(s3.copy()) == expected


def test_an_interrupted_run_stores_its_open_shard(s3, origin):
    expected = pages(origin, 3)
    process = s3.start("-i", "-", SHARDS)
    feed(process, expected)
    s3.wait_for_journal(3)
    process.terminate()
    s3.finish(process, status=128 + signal.SIGTERM)
    assert bodies(s3.copy()) == expected


def test_the_open_shard_of_a_lost_process_is_fetched_again(s3, make_origin):
    expected = {}
    for number in range(1, 5):
        expected |= pages(make_origin(f"127.0.0.{number}"), 2)
    process = s3.start("-i", "-", SHARDS, "--processes=3")
    feed(process, expected)
    s3.wait_for_journal(8)
    children(process)[0].kill()
    assert "never reached the store" in s3.finish(process)
    assert bodies(s3.copy()) == expected


def test_dask_workers_need_no_shared_folder(s3, make_origin, tmp_path):
    origins = [make_origin(f"127.0.0.{number}") for number in range(1, 4)]
    expected = {url: body for origin in origins for url, body in pages(origin, 2, 400_000).items()}
    with ExitStack() as stack:
        cluster = Cluster(tmp_path, stack)
        (tmp_path / "driver").mkdir()
        own = os.environ | {"TMPDIR": str(tmp_path / "driver")}
        process = s3.start("-i", "-", SHARDS, "--dask", cluster.address, env=own)
        wait_for(lambda: len(list((tmp_path / "temp").glob("*.mhs-work"))) == 3, 60)
        feed(process, expected)
        s3.wait_for_journal(6)
        (lost,) = cluster.talking_to(origins[0])
        lost.kill()
        assert "never reached the store" in s3.finish(process)
    assert bodies(s3.copy()) == expected


def test_a_worker_that_sees_another_store_does_not_start(s3):
    with pytest.raises(FolderError, match="is it the same store"):
        ObjectStorage.for_worker(Settings("", store=s3.folder, lock_token="elsewhere"))


def test_lists_in_the_store(s3, fetch, origin):
    urls = list(pages(origin, 2))
    table = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({"url": urls[:1]}), table)
    s3.server.put("lists/a.parquet", table.getvalue())
    s3.server.put("lists/b%20c.csv.gz", gzip.compress(f"name,url\r\nb,{urls[1]}\r\n".encode()))
    s3.server.put("lists/empty", b"")
    lists = [f"-is3://bucket/lists/{name}" for name in ("a.parquet", "b c.csv.gz", "empty")]
    fetch.here(*lists)
    assert sorted(fetch.bodies) == urls
    assert "no such object" in fetch.here("-i", "s3://bucket/lists/none", status=2)
    assert "is a prefix" in fetch.here("-i", "s3://bucket/lists/", status=2)


@pytest.mark.parametrize(
    ("url", "status", "cause"),
    [
        ("s3://absent/a", 1, "NoSuchBucket"),
        ("s3://", 2, "s3://BUCKET/PATH"),
        ("s3://ada:s3cret@bucket/a", 2, "no login"),
        ("s3://bucket/a/../b", 2, "dotted"),
    ],
)
def test_a_bad_url(s3, origin, url, status, cause):
    s3.folder = url
    said = s3.here(origin.url(), SHARDS, status=status)
    assert cause in said and "s3cret" not in said and not origin.requests


def test_a_foreign_manifest_is_left_alone(s3, origin):
    s3.server.put(f"{s3.name}/manifest.jsonl", b'{"mine": 1}\n')
    assert f"{s3.folder}/manifest.jsonl" in s3.here(origin.url(), SHARDS, status=1)
    assert (s3.keys, s3.get("manifest.jsonl")) == (["manifest.jsonl"], b'{"mine": 1}\n')


def test_without_keys_or_obstore_nothing_is_asked(s3, origin, monkeypatch):
    monkeypatch.setattr("obstore.store.S3Store", None)  # so that not even a fault could connect
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert "needs AWS_ACCESS_KEY_ID" in s3.here(origin.url(), SHARDS, status=2)
    monkeypatch.setitem(sys.modules, "obstore.store", None)
    assert "pip install obstore" in s3.here(origin.url(), SHARDS, status=2)
