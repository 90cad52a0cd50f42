import errno
import gzip
import json
import os
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from webdataset.tariterators import group_by_keys, tar_file_expander

from mhs.bulk.formats import webdataset
from mhs.bulk.manifest import Manifest
from mhs.bulk.model import ListEntry
from mhs.bulk.names import item_for
from mhs.bulk.storage import shards
from mhs.result import Facts, Result
from tests.bulk.conftest import open_format, put_page, repair_listing
from tests.support import ROOT


def page(url, content_type=None):
    item = item_for(ListEntry(1, url))
    header = f"Content-Type: {content_type}\r\n" if content_type else ""
    head = f"HTTP/1.1 200 OK\r\n{header}\r\n".encode()
    return item, Result(url, 200, None, "", head, b"", Facts(final_url=item.target.encode()))


def put(writer, url, body=b"ok", content_type=None, **more):
    item, result = page(url, content_type)
    return put_page(writer, item, result, body, **more)


def samples(folder):
    """By URL, as the library reads them. Each shard must also end as a tar file does."""
    with ExitStack() as stack:
        paths = sorted(folder.glob("*.tar"))
        assert all(path.read_bytes().endswith(bytes(1024)) for path in paths)
        streams = [{"url": str(p), "stream": stack.enter_context(p.open("rb"))} for p in paths]
        found = list(group_by_keys(tar_file_expander(streams)))
    by_url = {json.loads(sample["json"])["url"]: sample for sample in found}
    assert len(by_url) == len(found)
    return by_url


@pytest.fixture
def writer(tmp_path):
    with closing(open_format("webdataset", tmp_path)) as writer:
        yield writer


def test_a_sample_is_a_body_and_its_description(tmp_path, writer):
    columns = {"caption": "café", "url": "its own"}
    record = put(writer, "http://ada:secret@h/cat", b"x" * 512, "image/jpeg", columns=columns)
    writer.close()
    (sample,) = samples(tmp_path).values()
    assert (sample["__key__"], sample["jpg"]) == (record["id"], b"x" * 512)
    assert b"secret" not in sample["json"]
    assert json.loads(sample["json"]) == {
        key: record[key] for key in ("id", "url", "status", "size", "sha256")
    } | {"content_type": "image/jpeg", "columns": columns}


def test_a_body_on_disk_is_found_at_its_offset(tmp_path, writer):
    body = bytes(range(251)) * 10_000
    (tmp_path / "part").write_bytes(body)
    put(writer, "http://h/empty", b"")
    item, result = page("http://h/film", "video/mp4")
    record = put_page(writer, item, result, body, file=str(tmp_path / "part"))
    writer.close()
    assert samples(tmp_path)["http://h/empty"]["bin"] == b""
    with open(tmp_path / record["path"], "rb") as file:
        file.seek(record["offset"])
        with tarfile.open(fileobj=file, mode="r|") as tar:
            member = tar.next()
            assert (member.name, tar.extractfile(member).read()) == (f"{item.id}.mp4", body)


@pytest.mark.parametrize(
    ("path", "content_type", "body", "extension"),
    [
        ("a.jpg", "Image/WebP; q=1", b"ok", "webp"),
        ("a.php", "text/html", b"ok", "html"),
        ("a.b.JPEG?as=x.png", "application/octet-stream", b"ok", "jpg"),
        ("a.csv", "text/plain", b"ok", "csv"),
        ("a", "text/plain", b"ok", "txt"),
        ("a.flac", None, b"ok", "flac"),
        ("a.json", "application/json", b"{}", "body.json"),
        ("a.tar.gz", "application/x-tar", gzip.compress(b"ok", mtime=0), "gz"),
        ("a.pkl", "application/x-pkl", b"ok", "bin"),
        ("", "../../x", b"ok", "bin"),
    ],
)
def test_the_extension_fits_the_body(tmp_path, writer, path, content_type, body, extension):
    put(writer, f"http://h.zip/{path}", body, content_type)
    writer.close()
    (sample,) = samples(tmp_path).values()
    assert {key for key in sample if key[0] != "_"} == {extension, "json"}
    assert sample[extension] == body


@pytest.mark.parametrize(
    ("module", "limit", "value"), [(webdataset, "_MAX_SAMPLES", 10), (shards, "_MAX_SIZE", 20_000)]
)
def test_threads_fill_one_shard_after_another(tmp_path, monkeypatch, module, limit, value):
    monkeypatch.setattr(module, limit, value)
    bodies = {f"http://h/{number}": b"%d" % number for number in range(40)}
    with closing(open_format("webdataset", tmp_path)) as writer, ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda url: put(writer, url, bodies[url]), bodies))
    assert {url: sample["bin"] for url, sample in samples(tmp_path).items()} == bodies
    assert len(list(tmp_path.glob("*.tar"))) == 4


WRITE_AND_STALL = """
import json, sys
from mhs.bulk.storage import shards
from tests.bulk.test_webdataset import open_format, put

folder, name = sys.argv[1:]
writer = open_format("webdataset", folder)
records = [put(writer, f"http://{name}/{number}") for number in range(4)]

def write_half(descriptor, data, write_all=shards.write_all):
    write_all(descriptor, data[: len(data) // 2])
    print(json.dumps(records), flush=True)
    sys.stdin.read()

shards.write_all = write_half
put(writer, f"http://{name}/torn")
"""


def test_the_shards_of_killed_writers_hold_what_the_manifest_lists(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with ExitStack() as stack:
        processes = []
        for name in "ab":
            command = [sys.executable, "-c", WRITE_AND_STALL, tmp_path, name]
            processes.append(stack.enter_context(subprocess.Popen(command, cwd=ROOT, **pipes)))
            stack.callback(processes[-1].kill)
        written = [json.loads(process.stdout.readline()) for process in processes]
    assert len(list(tmp_path.glob("*.tar"))) == 2
    listed = written[0][:3]
    repair_listing(tmp_path, listed)
    assert list(samples(tmp_path)) == [record["url"] for record in listed]
    assert [path.name for path in tmp_path.rglob("*.tar")] == [listed[0]["path"]]


def test_a_writer_that_outlives_its_run_cannot_spoil_the_shard(tmp_path, writer, monkeypatch):
    monkeypatch.setattr("mhs.bulk.repair._LOCK_TIMEOUT", 0)
    listed = put(writer, "http://h/listed")
    put(writer, "http://h/unlisted")
    repair_listing(tmp_path, [listed])
    put(writer, "http://h/late")
    assert list(samples(tmp_path)) == [listed["url"]]


@pytest.mark.parametrize("listed", [(0, 2, 4), (1, 2), (4,)])
def test_an_unlisted_sample_before_a_listed_one_is_removed(tmp_path, writer, listed):
    lines = [put(writer, f"http://h/{number}", b"%d" % number * 600) for number in range(5)]
    writer.close()
    lines = repair_listing(tmp_path, [lines[number] for number in listed])
    assert list(samples(tmp_path)) == [f"http://h/{number}" for number in listed]
    for number, line in zip(listed, lines, strict=True):
        data = (tmp_path / line["path"]).read_bytes()[line["offset"] :][: line["length"]]
        assert data.startswith(line["id"].encode()) and b"%d" % number * 600 in data


@pytest.mark.parametrize("step", ["append_many", "refresh", "unlink"])
def test_a_repair_that_breaks_off_is_finished_by_the_next(tmp_path, writer, monkeypatch, step):
    lines = [put(writer, f"http://h/{number}") for number in range(4)]
    writer.close()

    owner = os if step == "unlink" else Manifest
    real = getattr(owner, step)

    def crash(*arguments):
        if len(list(tmp_path.glob("*.tar"))) == 2:
            raise SystemExit
        return real(*arguments)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(owner, step, crash)
        repair_listing(tmp_path, lines[1::2])
    left = (tmp_path / "manifest.jsonl").read_text().splitlines()
    lines = repair_listing(tmp_path, map(json.loads, left))
    assert list(samples(tmp_path)) == ["http://h/1", "http://h/3"]
    assert {line["path"] for line in lines} == {path.name for path in tmp_path.glob("*.tar")}


def test_no_sample_follows_a_failed_write(tmp_path, writer, monkeypatch):
    def fill_disk(descriptor, data, write_all=shards.write_all):
        write_all(descriptor, data[:100])
        raise OSError(errno.ENOSPC, "full")

    before = put(writer, "http://h/before")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="full"):
        patch.setattr(shards, "write_all", fill_disk)
        put(writer, "http://h/torn")
    after = put(writer, "http://h/after")
    writer.close()
    with pytest.raises(OSError, match="the run has ended"):
        put(writer, "http://h/late")
    repair_listing(tmp_path, [before, after])
    assert set(samples(tmp_path)) == {before["url"], after["url"]}
