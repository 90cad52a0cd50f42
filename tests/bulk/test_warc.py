import io
import subprocess
from contextlib import closing
from types import SimpleNamespace

import pytest
from warcio.archiveiterator import ArchiveIterator

from mhs.bulk.output import warc
from tests.bulk.test_resume import File
from tests.support.helpers import require
from tests.support.routes import content


def archived(fetch):
    """Each URL's payload. The files must pass `warcio check`, and hold just the listed records."""
    files = [fetch.folder / name for name in fetch.files]
    subprocess.run([require("warcio"), "check", *files], check=True)
    kinds = [r.rec_type for file in files for r in ArchiveIterator(io.BytesIO(file.read_bytes()))]
    received = {url: record for url, record in fetch.manifest.items() if not record["error"]}
    assert sorted(kinds) == ["response"] * len(received) + ["warcinfo"] * len(files)
    payloads = {}
    for url, record in received.items():
        data = (fetch.folder / record["path"]).read_bytes()[record["offset"] :][: record["length"]]
        entry = next(ArchiveIterator(io.BytesIO(data)))
        assert entry.rec_headers["WARC-Target-URI"] == record.get("final_url", url)
        assert entry.http_headers.statusline == "200 OK"
        payloads[url] = entry.content_stream().read()
        assert record["size"] == len(payloads[url]) == int(entry.http_headers["Content-Length"])
    return payloads


def test_bodies_become_records(fetch, origin):
    expected = {origin.url(f"/bytes/{size}"): content(size) for size in (0, 1000, 1_000_000)}
    expected[origin.url("/gzip/5000", chunked=1)] = content(5000)
    expected[origin.url("/hops/1")] = b"ok"
    expected[origin.url("/text", header="X-Name:café")] = b"ok"
    fetch(*expected, origin.url("/truncated/1000"), "--format=warc", "--retries=0", status=1)
    assert archived(fetch) == expected


def test_a_torn_file_is_repaired_and_a_large_body_continued(fetch, origin):
    file = File(origin)
    expected = {origin.url(f"/bytes/{size}"): content(size) for size in range(10)}
    arguments = *expected, file.url, "--format=warc"
    process = fetch.start(*arguments)
    fetch.wait_for_lines(10)
    fetch.wait_for_part(500_000)
    process.kill()
    process.wait()
    (warc,) = fetch.folder.glob("*.warc.gz")
    warc.write_bytes(warc.read_bytes() + warc.read_bytes()[:700])
    fetch(*arguments)
    assert archived(fetch) == expected | {file.url: file.body}
    assert file.ranges == [False, True] and len(origin.requests) == 12


@pytest.mark.parametrize("stopped", [False, True])
def test_a_writer_that_outlives_its_run_cannot_spoil_the_repaired_file(
    tmp_path, monkeypatch, stopped
):
    monkeypatch.setattr(warc, "_LOCK_TIMEOUT", 0)
    result = SimpleNamespace(final_url="http://h/", head=b"HTTP/1.1 200 OK\r\n\r\n")
    with closing(warc.Archive(str(tmp_path))) as archive:

        def put():
            return archive.put_bytes(result, b"ok", {"status": 200, "size": 2})

        listed = put()
        file = tmp_path / listed["path"]
        whole = file.read_bytes()
        put()
        if stopped:
            archive.close()
        warc.repair(str(tmp_path), {file.name: listed["offset"] + listed["length"]})
        if not stopped:
            put()
    assert file.read_bytes() == whole
