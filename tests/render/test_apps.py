"""Real apps, from npm."""

import json

import pytest
from warcio import ArchiveIterator

from tests.render import apps
from tests.render.conftest import manifest, texts
from tests.support.helpers import require

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def manual(namespace):
    require("npm")
    files = {
        "README.md": "# Welcome\n\nRead the [guide](guide.md), or the [lost page](lost.md).\n",
        "guide.md": "# Guide\n\nPour the café.\n\n## Steps\n\n```sh\nmake tea\n```\n",
        "api.md": "# API\n\nCall `brew()` first.\n",
        "_sidebar.md": "- [Home](/)\n- [Guide](guide.md)\n- [API](api.md)\n",
    }
    apps.build_docsify(namespace.root / "manual", files)
    return f"{namespace.url}/manual"


@pytest.fixture(scope="module")
def shop(namespace, tmp_path_factory):
    require("npm")
    pages = {
        "shop": {"title": "Shop", "paragraphs": ["We sell tea."], "links": ["green/", "gone/"]},
        "green": {"title": "Green tea", "paragraphs": ["It is mild."], "links": ["/shop/"]},
    }
    source = tmp_path_factory.mktemp("react") / "source"
    apps.build_react(namespace.root / "shop", source, pages, namespace.enter)
    return f"{namespace.url}/shop/"


def test_a_crawl_of_docsify_and_react_gives_their_markdown(web, manual, shop, tmp_path):
    crawl = "crawl", manual, shop, "-o", tmp_path, "--format", "markdown", "--render", "auto"
    done = web.mhs(*crawl)
    pages, lines = texts(tmp_path), manifest(tmp_path)
    routes = {"/manual/", "/manual/#/guide", "/manual/#/api"}
    assert pages.keys() == routes | {"/shop/", "/shop/green/"}, done.stderr
    assert "Pour the café." in pages["/manual/#/guide"]
    assert "```sh\nmake tea\n```" in pages["/manual/#/guide"]
    assert "Call `brew()` first." in pages["/manual/#/api"]
    assert f"[guide]({manual}/#/guide)" in pages["/manual/"]
    assert pages["/shop/green/"].strip() == f"# Green tea\n\nIt is mild.\n\n- [/shop/]({shop})"
    assert {url: line["status"] for url, line in lines.items() if line["error"]} == {
        "/manual/#/lost": 404,
        "/shop/gone/": 404,
    }
    assert len(web.requests("/manual/docsify.min.js")) == 1
    assert len(web.requests("/shop/assets/")) == 2  # one script and one style sheet
    assert len(web.requests("/shop/green/")) == 1


def test_a_check_finds_dead_links_that_only_scripts_add(web, manual, shop):
    done = web.mhs("check", manual, shop, "--render", "auto", "--json")
    dead = {link["url"]: link["pages"] for link in json.loads(done.stdout)["dead"]}
    assert dead == {f"{shop}gone/": [shop], f"{manual}/#/lost": [f"{manual}/"]}
    assert done.returncode == 1


def test_an_archive_has_all_that_a_page_loaded(web, manual, tmp_path):
    web.publish({"manual/logo.md": "# Logo\n\n![Logo](logo.svg)", "manual/logo.svg": "<svg/>"})
    urls = f"{manual}/#/logo", f"{manual}/#/api"
    done = web.mhs("fetch", *urls, "-o", tmp_path, "--format", "warc", "--render", "auto")
    assert done.returncode == 0, done.stderr
    stored = []
    for path in tmp_path.glob("**/*.warc.gz"):
        with path.open("rb") as file:
            stored += [
                (record.rec_headers["WARC-Target-URI"], record.content_stream().read())
                for record in ArchiveIterator(file, check_digests="raise")
                if record.rec_type == "response"
            ]
    for name in "docsify.min.js", "_sidebar.md", "api.md", "logo.md", "logo.svg":
        assert stored.count((f"{manual}/{name}", (web.root / "manual" / name).read_bytes())) == 1
    assert (f"{manual}/", (web.root / "manual/index.html").read_bytes()) in stored


def test_an_offline_copy_has_no_scripts_and_links_its_routes(web, manual, tmp_path):
    urls = f"{manual}/", f"{manual}/#/api"
    done = web.mhs("fetch", *urls, "-o", tmp_path, "--format", "offline", "--render", "auto")
    home, api = texts(tmp_path)["/manual/"], manifest(tmp_path)["/manual/#/api"]["path"]
    assert "Welcome" in home and "<script" not in home, done.stderr
    assert f'href="{api.rpartition("/")[2]}"' in home
    assert f'href="{manual}/#/guide"' in home  # which is not stored
