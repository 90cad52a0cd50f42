"""What needs no browser."""

import asyncio
import os

import pytest

from mhs.bulk.model import ListEntry
from mhs.bulk.names import item_for, path_of
from mhs.content.shells import is_shell, may_be_shell
from mhs.errors import ConfigError
from mhs.http.app_routes import route_of
from mhs.render import program
from mhs.render.requests import PageRequests
from mhs.render.shared import SharedResources
from mhs.render.values import PlainPage
from mhs.request import Options
from mhs.result import Facts, Result, failed


@pytest.mark.parametrize(
    ("fragment", "route"),
    [
        ("#/guide", "#/guide"),
        ("#!/guide", "#!/guide"),
        ("#/guide?id=steps", "#/guide"),
        ("#/guide#steps", "#/guide"),
        ("#/search?q=tea", "#/search?q=tea"),
        ("#/café au lait", "#/caf%C3%A9%20au%20lait"),
        *((fragment, "") for fragment in ("", "#", "#steps", "#/", "#/?id=top", "#a#/b")),
    ],
)
def test_routes(fragment, route):
    assert route_of(f"https://site.test/{fragment}") == route


def test_a_route_has_an_id_and_a_name_of_its_own_only_where_pages_are_rendered():
    entries = [ListEntry(1, f"https://site.test/{end}") for end in ("", "#/a/../b", "#/b", "?b")]
    items = [item_for(entry, has_routes=True) for entry in entries]
    assert len({item.id for item in items}) == len(set(map(path_of, items))) == 4
    assert path_of(items[2]) == f"site.test/index@b~{items[2].id}.html"
    assert all(path_of(item).count("/") == 1 for item in items)
    assert item_for(entries[2]).id == items[0].id


def test_the_glance_spares_an_article_and_misses_no_shell():
    text, app = "<p>" + "Some words. " * 60 + "</p>", "<div id=app></div><script src=a.js></script>"
    assert not may_be_shell(f"<script></script>{text}".encode())
    for rest in "", f"<footer>{text}</footer>", f"<div hidden>{text}</div>", f"<!--{text}-->":
        assert is_shell((app + rest).encode(), "text/html", "https://site.test/")


@pytest.mark.parametrize("is_page_private", [False, True])
def test_only_a_private_page_reaches_another_private_host(is_page_private):
    sent = []

    async def fetch(url, options):
        if options.egress == "public" and (is_page_private or "router" in url):
            return failed(url, "blocked", "not public")
        sent.append(url)
        return Result(url, 200, None, "", b"", b"", Facts())

    page = PlainPage("http://site.test/", Options(), "http://site.test/", b"", b"")
    request = {"url": "http://router.test/reset", "method": "POST", "headers": {}}
    requests = PageRequests(page, fetch, SharedResources(), loads_everything=False)
    asyncio.run(requests.load({"request": request, "resourceType": "Fetch"}))
    assert (request["url"] in sent) == is_page_private


def test_the_sandbox_is_off_only_for_root(monkeypatch):
    for user in 0, 1000:
        monkeypatch.setattr(os, "geteuid", lambda user=user: user)
        assert ("--no-sandbox" in program.browser_flags("profile", False)) == (user == 0)


def test_what_is_missing_is_named_with_the_way_to_get_it(monkeypatch, tmp_path):
    with pytest.raises(ConfigError, match=r"--browser: .* is no program"):
        program.find_browser(str(tmp_path))
    monkeypatch.setattr(program.shutil, "which", lambda name: None)
    with pytest.raises(ConfigError, match="apt install chromium"):
        program.find_browser("")
    monkeypatch.setattr(program, "find_spec", lambda name: None)
    with pytest.raises(ConfigError, match=r"install .*psutil"):
        program.find_browser("")
