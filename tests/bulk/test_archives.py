"""What `mhs fetch` stores of a response with a Content-Encoding."""

import gzip
import hashlib

import pytest

from tests.support import content

PLAIN = content(100_000)
PACKED = gzip.compress(PLAIN)


@pytest.mark.parametrize("flags", [(), ("-H", "Accept-Encoding: gzip")])
def test_an_archive_stays_an_archive_and_a_page_is_decoded(fetch, origin, flags):
    kit, page, raw, unpacked = (
        origin.page(path, PACKED, headers={"Content-Encoding": "gzip"})
        for path in ("/kit.tar.gz", "/page.html", "/raw.html", "/other.gz")
    )
    lines = [{"url": kit, "sha256": hashlib.sha256(PACKED).hexdigest()}, {"url": page}]
    lines += [{"url": raw, "decode": False}, {"url": unpacked, "decode": True}]
    fetch(*fetch.list(lines, "list.jsonl"), *flags)
    assert fetch.bodies == {kit: PACKED, page: PLAIN, raw: PACKED, unpacked: PLAIN}
