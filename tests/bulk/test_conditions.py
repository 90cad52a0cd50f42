"""Lines of a list that give an etag or a modified_since."""

import hashlib
import json

import pytest

from mhs.bulk.model import ListEntry
from mhs.bulk.names import item_for, path_of
from mhs.request import Options


class Page:
    """Its body is its ETag."""

    def __init__(self, origin):
        self.version = '"1"'
        self.url = origin.route("/page.txt", self._serve)

    def _serve(self, exchange):
        if exchange.headers.get("if-none-match") == self.version:
            exchange.reply(304)
        else:
            exchange.reply(200, self.version.encode(), [("ETag", self.version)])


@pytest.mark.parametrize(
    "options",
    [
        Options(etag='"1"'),
        Options(modified_since="Mon, 01 Jan 2024 00:00:00 GMT"),
        Options(headers={"If-None-Match": '"1"'}),
    ],
)
def test_validators_leave_the_name_alone(options):
    assert path_of(item_for(ListEntry(1, "https://h/a.txt", options))) == "h/a.txt"


def test_a_line_with_an_etag_keeps_the_urls_one_file_current(fetch, origin):
    page = Page(origin)
    fetch.here(page.url)
    page.version = '"2"'
    # Changed; the same question again; not modified.
    for etag, requests in ('"1"', 2), ('"1"', 2), ('"2"', 3):
        fetch.here(*fetch.list([{"url": page.url, "etag": etag}]))
        assert fetch.bodies == {page.url: b'"2"'}
        assert (len(fetch.files), len(origin.requests)) == (1, requests)


def test_a_file_that_was_named_after_its_etag_is_not_fetched_again(fetch, origin):
    url = Page(origin).url
    id = hashlib.sha256(f'{url}\nif-none-match: "0"'.encode()).hexdigest()[:20]
    record = {"version": 1, "id": id, "url": url, "state": "received", "status": 200}
    record |= {"path": f"page~{id}.txt", "size": 3, "error": None}
    record |= {"sha256": hashlib.sha256(b'"1"').hexdigest()}
    fetch.folder.mkdir()
    (fetch.folder / record["path"]).write_bytes(b'"1"')
    (fetch.folder / "manifest.jsonl").write_text(json.dumps(record) + "\n")
    fetch.here(*fetch.list([{"url": url, "etag": '"0"'}]))
    assert (fetch.bodies, origin.requests) == ({url: b'"1"'}, [])
