"""cache-v1.tar.gz is a cache folder that 1.1 wrote, through tests/cache/rig.py.

Its three pages are fresh, and were fetched with "Access-Code: alice". That release left such a
header out of an entry's name, so nothing tells whose they are.
"""

import tarfile
from pathlib import Path

import pytest

from tests.cache.rig import Rig, body_of, date, head, query

SITE = "http://example.test/"


@pytest.fixture
def rig(tmp_path):
    with tarfile.open(Path(__file__).with_name("cache-v1.tar.gz")) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path)
    rig = Rig(tmp_path / "cache")
    yield rig
    rig.cache.close()


@pytest.mark.parametrize(
    ("path", "body"), [("tagged", b"alice's"), ("large", b"a" * 70_000)], ids=len
)
def test_a_page_is_used_once_the_origin_has_confirmed_it(rig, path, body):
    miss = rig.lookup(query(max_age=3600), SITE + path)
    assert (miss.validators, miss.stale_for_failure()) == ((("If-None-Match", '"1"'),), None)
    _, hit = rig.respond(miss, head('ETag: "1"', status=304))
    assert body_of(hit) == rig.body(url=SITE + path) == body


def test_a_date_or_a_weak_tag_confirms_nothing(rig):
    url = SITE + "weak"
    assert rig.lookup(url=url).validators == ()
    own = rig.lookup(query(f"If-Modified-Since: {date(-9)}"), url)
    rig.respond(own, head(f"Last-Modified: {date(-9)}", status=304))
    rig.store("Cache-Control: max-age=60", body=b"everyone's", url=url)
    assert rig.body(url=url) == b"everyone's"
