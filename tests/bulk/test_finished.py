"""Passing what is finished without the manifest's index must change nothing but the time."""

import json

import pytest

from mhs.bulk.manifest import Manifest
from mhs.bulk.sources import finished
from tests.bulk.conftest import targets


def test_a_finished_list_needs_no_index(fetch, origin, monkeypatch):
    urls = [origin.url("/text/a"), origin.url("/redirect", to="/text"), origin.url("/bytes/9")]
    fetch.here(*urls)
    before = (fetch.folder / "manifest.jsonl").read_bytes()
    origin.requests.clear()
    monkeypatch.setattr(Manifest, "refresh", pytest.fail)
    fetch.here(*urls, urls[0])
    assert (targets(origin), (fetch.folder / "manifest.jsonl").read_bytes()) == ([], before)


@pytest.mark.parametrize("most", [2, 100])
def test_what_only_looks_finished_is_fetched(fetch, origin, monkeypatch, most):
    monkeypatch.setattr(finished, "_MOST", most)
    failed, gone, varied, _ = urls = [origin.url(f"/text/{name}") for name in "abcd"]
    rows = [{"url": url, "headers": {"Accept": "a"} if url == varied else None} for url in urls]
    fetch.here(*fetch.list(rows))
    lines = fetch.manifest
    (fetch.folder / lines[gone]["path"]).unlink()
    with (fetch.folder / "manifest.jsonl").open("a") as manifest:
        print(json.dumps(lines[failed] | {"state": "failed", "path": None}), file=manifest)
    origin.requests.clear()
    fetch.here(*urls)
    assert targets(origin) == ["/text/a", "/text/b", "/text/c"]
    assert len((fetch.folder / "manifest.jsonl").read_text().splitlines()) == 5
