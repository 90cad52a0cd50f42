"""A finished crawl that is run again ends as if it had walked through its stored pages."""

from unittest import mock

import pytest

from mhs.bulk.sources.crawl.link_store import LinkStore
from tests.bulk.conftest import html, redirect, targets


@pytest.fixture
def start(crawl, origin):
    """Of a finished crawl, in which /late and /never have failed."""
    html(origin, "/a", "/late", "/b")
    html(origin, "/b", "/c")
    redirect(origin, "/moved", "/a")
    origin.page("/late", "", 404)
    origin.page("/never", "", 404)
    url = html(origin, "/", "/moved", "/never")
    crawl.here(url, "--depth=2", status=1)
    targets(origin)
    return url


def test_only_the_failures_are_looked_at(crawl, origin, start):
    before = crawl.manifest
    for _ in range(2):
        with mock.patch.object(LinkStore, "get") as get_links:
            summary = crawl.here(start, "--depth=2", status=1)
        assert not get_links.called and targets(origin) == ["/late", "/never"]
        assert "4 done before" in summary and "2 failed" in summary and "beyond --depth" in summary
        assert crawl.manifest == before


@pytest.mark.parametrize("status", [200, 301])
def test_a_failure_that_now_leads_on_is_followed(crawl, origin, start, status):
    html(origin, "/new", "/late")
    headers = {"Location": "/new", "Content-Type": "text/html"}
    origin.page("/never", "<a href=/new>", status, headers)
    summary = crawl.here(start, "--depth=2", status=1)
    assert targets(origin) == ["/late", "/never", "/new"]
    assert "2 received" in summary and "4 done before" in summary and "1 failed" in summary
    crawl.here(start, "--depth=2", status=1)
    assert targets(origin) == ["/late"]


@pytest.mark.parametrize("change", ["file", "line", "depth", "exclude"])
def test_a_change_since_then_is_noticed(crawl, origin, start, change):
    flags, expected = ["--depth=2"], ["/b", "/late", "/never"]
    manifest = crawl.folder / "manifest.jsonl"
    line = crawl.manifest[origin.url("/b")]
    if change == "file":
        (crawl.folder / line["path"]).unlink()
    elif change == "line":
        lines = manifest.read_text().splitlines(keepends=True)
        manifest.write_text("".join(each for each in lines if line["id"] not in each))
    elif change == "depth":
        flags, expected = ["--depth=3"], ["/c", "/late", "/never"]
    else:
        flags, expected = [*flags, "--exclude=late"], ["/never"]
    crawl.here(start, *flags, status=1)
    assert targets(origin) == expected
