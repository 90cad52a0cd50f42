"""What a release stored still opens and resumes, and new output folders look the same."""

import gzip
import hashlib
import io
import json
import tarfile
from pathlib import Path

import pytest

from tests.released import folders
from tests.released.commands import run
from tests.released.folders import FAILED, FINISHED, PAGES, PARTIAL

FORMATS = {"v1": ["files", "warc"], "v1.1": folders.FORMATS}  # of each release's archive


@pytest.fixture
def proxy(origin):
    origin.route(f"{folders.SITE}/*", folders.serve)
    return origin


@pytest.fixture
def release():
    return "v1.1"


@pytest.fixture
def stored(release, tmp_path):
    """A folder with an interrupted run's output for each format."""
    with tarfile.open(Path(__file__).with_name(f"folders-{release}.tar.gz")) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path / "stored")
    return tmp_path / "stored"


def manifest(folder):
    lines = (folder / "manifest.jsonl").read_text().splitlines()
    return {record["url"]: record for record in map(json.loads, lines)}


def body(folder, record):
    data = (folder / record["path"]).read_bytes()
    if "offset" in record:
        data = data[record["offset"] :][: record["length"]]
    if record["path"].endswith(".tar"):
        with tarfile.open(fileobj=io.BytesIO(data)) as sample:
            (member,) = (each for each in sample if not each.name.endswith(".json"))
            data = sample.extractfile(member).read()
    elif record["path"].endswith(".warc.gz"):
        member = gzip.decompress(data)
        _warc_head, _http_head, payload = member.split(b"\r\n\r\n", 2)
        data = payload.removesuffix(b"\r\n\r\n")
    assert (record["size"], record["sha256"]) == (len(data), hashlib.sha256(data).hexdigest())
    return data


def assert_kept(old_records, new_records):
    for url in FINISHED:
        assert old_records[url].items() <= new_records[url].items()


@pytest.mark.parametrize(("release", "format"), [(r, f) for r in FORMATS for f in FORMATS[r]])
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


@pytest.mark.parametrize("release", FORMATS)
def test_a_new_folder_has_the_same_names_ids_and_keys(stored, proxy, tmp_path):
    run("mhs", *folders.fetch_arguments(proxy, tmp_path / "new", "files"))
    assert_kept(manifest(stored / "files"), manifest(tmp_path / "new"))


def pages_asked_for(proxy):
    return sorted({request.target for request in proxy.requests} & folders.LINKS.keys())


def test_a_stored_crawl_resumes(stored, proxy):
    folder = stored / "crawl"
    assert (folder / ".mhs/frontier.db").exists()
    run("mhs", *folders.walk_arguments("crawl", proxy, folder), status=1)  # for the dead link
    assert pages_asked_for(proxy) == [folders.BEHIND_SLOW, folders.SLOW]
    records = manifest(folder)
    assert all(body(folder, records[url]).startswith(b"<p>") for url in folders.LINKS)


def test_a_stored_check_resumes(stored, proxy):
    assert (stored / "check/.mhs/check.db").exists()
    report = run("mhs", *folders.walk_arguments("check", proxy, stored / "check"), status=1)
    assert pages_asked_for(proxy) == [folders.BEHIND_SLOW, folders.SLOW]
    assert folders.DEAD in report
    assert f"{folders.START}a.html" in report  # which links to it, as only check.db tells


def test_a_stored_cache_answers(stored, proxy):
    for source in "revalidated", "hit":  # see test_cache_folder.py for the reason
        answers = folders.use_cache(proxy, stored / "cache")
        assert answers == [f"{source} {page.decode()}" for page in folders.CACHED.values()]


def test_a_stored_cookie_file_is_sent(stored, proxy, tmp_path):
    run("mhs", *folders.login_arguments(proxy, tmp_path / "new", stored / "cookies.txt"))
    assert set(proxy.requests[-1].headers["cookie"].split("; ")) == folders.COOKIES.keys()
