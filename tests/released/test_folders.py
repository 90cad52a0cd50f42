"""Output folders that a release stored still open and resume, and new ones look the same."""

import gzip
import hashlib
import json
import tarfile
from pathlib import Path

import pytest

from tests.released import folders
from tests.released.commands import run
from tests.released.folders import FAILED, FINISHED, PAGES, PARTIAL

ARCHIVES = ["folders-v1.tar.gz"]


@pytest.fixture
def proxy(origin):
    origin.route(f"{folders.SITE}/*", folders.serve)
    return origin


@pytest.fixture(params=ARCHIVES)
def stored(request, tmp_path):
    """A folder with an interrupted run's output for each format."""
    with tarfile.open(Path(__file__).with_name(request.param)) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path / "stored")
    return tmp_path / "stored"


def manifest(folder):
    lines = (folder / "manifest.jsonl").read_text().splitlines()
    return {record["url"]: record for record in map(json.loads, lines)}


def body(folder, record):
    data = (folder / record["path"]).read_bytes()
    if "offset" in record:
        member = gzip.decompress(data[record["offset"] :][: record["length"]])
        _warc_head, _http_head, payload = member.split(b"\r\n\r\n", 2)
        data = payload.removesuffix(b"\r\n\r\n")
    assert (record["size"], record["sha256"]) == (len(data), hashlib.sha256(data).hexdigest())
    return data


def assert_kept(old_records, new_records):
    for url in FINISHED:
        assert old_records[url].items() <= new_records[url].items()


@pytest.mark.parametrize("format", folders.FORMATS)
def test_a_stored_folder_resumes(format, stored, proxy):
    folder = stored / format
    before = manifest(folder)
    on_disk = max(path.stat().st_size for path in folder.glob(".mhs/parts/*/*"))
    run("mhs", *folders.fetch_arguments(proxy, folder, format))
    after = manifest(folder)
    assert {url: body(folder, record) for url, record in after.items()} == PAGES
    assert_kept(before, after)
    asked = sorted((request.target, request.headers.get("range")) for request in proxy.requests)
    assert [url for url, _ in asked] == [PARTIAL, FAILED]
    assert asked[0][1] in (f"bytes={on_disk - 1}-", f"bytes={on_disk}-")
    assert not (folder / ".mhs").exists()


def test_a_new_folder_has_the_same_names_ids_and_keys(stored, proxy, tmp_path):
    run("mhs", *folders.fetch_arguments(proxy, tmp_path / "new", "files"))
    assert_kept(manifest(stored / "files"), manifest(tmp_path / "new"))
