"""--format offline: each link leads to a stored file, or to the web."""

import zlib
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

import pytest
import turbohtml

from mhs.bulk.manifest import Manifest
from mhs.bulk.storage.folder import FolderStorage
from mhs.content.css_links import css_urls
from tests.bulk.conftest import html, redirect, serve, targets

OFFLINE = "--format=offline"


def file_of(run, url):
    return run.folder / run.manifest[url]["path"]


def links_in(file):
    """Where a browser goes from the file: to a Path, or to a URL. Fragments are left off."""
    text = file.read_text("utf-8")
    if file.suffix == ".css":
        references = [url.reference for url in css_urls(text)]
    else:
        references = [link[2] for link in turbohtml.parse(text).links()]
    found = [urljoin(file.as_uri(), reference) for reference in references]
    return [Path(unquote(urlsplit(x).path)) if x.startswith("file:") else x for x in found]


def assert_lines_are_true(run):
    for line in run.manifest.values():
        if line["path"]:
            data = (run.folder / line["path"]).read_bytes()
            assert len(data) == line.get("file_size", line["size"])
            assert line.get("crc32", zlib.crc32(data)) == zlib.crc32(data)


def test_links_lead_to_the_files_wherever_the_folder_is(crawl, origin):
    odd = "a.php", "a.php.html", "a", "a/", "q?x=1&y=%2F", "100%25%20%23%3F.html", "it's,(é).html"
    for name in odd:
        path = name.partition("?")[0].replace("é", "%C3%A9")
        html(origin, f"/docs/{path}", "/docs/", body=f"<title>{name}</title>")
    redirect(origin, "/docs/old", "/docs/older")
    redirect(origin, "/docs/older", "/docs/a#part")
    absent = "/above?a=1&b=2", "/docs/missing"
    start = html(origin, "/docs/", *odd, "old", *absent, "mailto:a@b", "file:///etc/passwd")
    crawl.here(
        origin.page("/in", "", 302, {"Location": start}), OFFLINE, "--exclude=above", status=1
    )
    crawl.folder = crawl.folder.rename(crawl.home / "moved #1")
    (home,) = set(links_in(crawl.folder / "index.html"))
    *pages, moved, above, missing, mail, local = links_in(home)
    titles = [turbohtml.parse(page.read_bytes()).select_one("title").text for page in pages]
    assert titles == list(odd) and {page.suffix for page in pages} == {".html"}
    assert all(links_in(page) == [home] for page in pages)
    assert moved == pages[2] and '.html#part"' in home.read_text()
    assert [above, missing] == [origin.url("/") + path[1:] for path in absent]
    assert (mail, local) == ("mailto:a@b", "about:blank")
    assert_lines_are_true(crawl)


def test_escapes_in_a_stylesheet_are_read(crawl, origin):
    picture = serve(origin, "/a(1).svg", "<svg/>", "image/svg+xml")
    css = r"""a{b:url(//far.test/a\(1\)?b&c) url("a(1).svg")} /* url(no) */"""
    sheet = serve(origin, "/style.css", css, "text/css")
    body = r"""<link rel=stylesheet href=style.css><p style='b:url(\61\(1\).svg)'>
        <style>a{b:url("a(1).svg#\3c/style>")}</style>"""
    start = html(origin, "/", body=body)
    crawl.here(start, OFFLINE)
    assert file_of(crawl, picture).name == "a(1).svg"
    expected = r"""a{b:url(http://far.test/a\28 1\29 ?b&c) url("a%281%29.svg")} /* url(no) */"""
    assert expected in file_of(crawl, sheet).read_text()
    page = file_of(crawl, start).read_text()
    assert '"b:url(a%281%29.svg)"' in page and r'url("a%281%29.svg#\3c /style>")' in page


def test_every_kind_of_reference_is_rewritten(crawl, origin):
    picture = serve(origin, "/files/picture", "<svg/>", "image/svg+xml")
    inner = serve(origin, "/files/inner.css", "a{b:image-set('picture' 1x)}", "text/css")
    css = "@import 'inner.css'; @namespace url(http://n.test); a{b:url(//far.test/a?b&c)}"
    sheet = serve(origin, "/files/style.php", css, "text/css")
    script = serve(origin, "/files/code", "1", "text/javascript")
    folder = html(origin, "/files/")
    start = html(
        origin,
        "/",
        "#top",
        body="""<base href=/files/ target=_top><meta http-equiv=refresh content="9; url=./">
        <meta http-equiv=Content-Security-Policy content="default-src https:">
        <link rel=stylesheet href=style.php integrity=sha256-x crossorigin>
        <script src=code crossorigin=anonymous></script><noscript><img src=picture></noscript>
        <img srcset="picture 1x, picture#b 2x" data-src=picture style="fill:url(#own)">
        <iframe srcdoc="<img src=picture>"></iframe>""",
    )
    crawl.here(start, OFFLINE)
    page, picture, inner, sheet, script, folder = (
        file_of(crawl, url) for url in (start, picture, inner, sheet, script, folder)
    )
    assert [x.suffix for x in (picture, sheet, script)] == [".svg", ".css", ".js"]
    assert links_in(page) == [folder, sheet, script, picture, picture, picture, page, folder]
    assert links_in(sheet) == [inner, "http://far.test/a?b&c"] and links_in(inner) == [picture]
    text = page.read_text()
    assert text.count(f"files/{picture.name}") == 5 and '<base target="_top">' in text
    assert not any(word in text for word in ("integrity", "crossorigin", "default-src"))
    assert "@namespace url(http://n.test);" in sheet.read_text()


def test_what_only_the_headers_said_is_kept(crawl, origin):
    def encoded(path, text, content_type, **headers):
        return origin.page(
            path, text.encode("koi8-r"), 200, {"Content-Type": content_type, **headers}
        )

    doctype = '<!DOCTYPE html PUBLIC "-//W3C//DTD HTML 4.01 Transitional//EN">'
    body = "<meta charset=latin1><link rel=stylesheet href=a.css><script src=a.js></script>Мир"
    start = encoded("/", doctype + body, "text/html; charset=koi8-r", Refresh="5; url=raw.html")
    sheet = encoded("/a.css", '@charset "koi8-r";a{content:"Мир"}', "text/css")
    script = encoded("/a.js", '"Мир"', "text/javascript; charset=koi8-r")
    raw = encoded("/raw.html", "<b>", "text/plain")
    crawl.here(start, OFFLINE)
    page = file_of(crawl, start)
    assert "Мир" in turbohtml.parse(page.read_bytes()).text and page.read_text().startswith(doctype)
    assert file_of(crawl, sheet).read_text().startswith('@charset "utf-8";a{content:"Мир"}')
    assert file_of(crawl, script).read_text() == '"Мир"'
    assert file_of(crawl, raw) in links_in(page) and file_of(crawl, raw).suffix == ".txt"


def test_links_follow_what_later_runs_find(crawl, origin):
    start, one, two = html(origin, "/", "one", "two"), html(origin, "/one"), html(origin, "/two")
    crawl.here(start, OFFLINE, "--depth=0")
    page = file_of(crawl, start)
    assert links_in(page) == [one, two] and targets(origin) == ["/"]
    crawl.here(start, OFFLINE)
    assert links_in(page) == [file_of(crawl, one), file_of(crawl, two)]
    assert targets(origin) == ["/one", "/two"]
    written = page.stat().st_mtime_ns
    crawl.here(start, OFFLINE)
    assert targets(origin) == []
    crawl.here(start, OFFLINE, "--refresh")
    assert page.stat().st_mtime_ns == written
    redirect(origin, "/one", "/two")
    crawl.here(start, OFFLINE, "--refresh")
    assert links_in(page) == [file_of(crawl, two)] * 2
    redirect(origin, "/one", "http://elsewhere.test/")
    crawl.here(start, OFFLINE, "--refresh")
    assert links_in(page) == [one, file_of(crawl, two)]
    assert_lines_are_true(crawl)


@pytest.mark.parametrize("has_its_line", [False, True])
def test_a_crash_while_links_are_rewritten_costs_no_request(
    crawl, origin, monkeypatch, has_its_line
):
    class Crash(BaseException):
        pass

    def crash(*_):
        raise Crash

    start, other = html(origin, "/", "other"), html(origin, "/other", "/")
    append = Manifest.append
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(FolderStorage, "take_over", crash)
        if not has_its_line:
            has_draft = lambda: any(crawl.folder.glob(".mhs/draft-*"))  # noqa: E731
            patch.setattr(Manifest, "append", lambda *x: crash() if has_draft() else append(*x))
        crawl.here(start, OFFLINE)
    targets(origin)
    assert crawl.here(start, OFFLINE) == "" and targets(origin) == []
    assert links_in(file_of(crawl, start)) == [file_of(crawl, other)]
    assert links_in(file_of(crawl, other)) == [file_of(crawl, start)]
    assert not list(crawl.folder.glob(".mhs/draft-*"))
    assert_lines_are_true(crawl)


def test_a_list_gets_an_index_of_its_pages(fetch, origin):
    two = html(origin, "/two")
    urls = html(origin, "/one", two), redirect(origin, "/to-two", two)
    fetch.here(*urls, OFFLINE)
    assert links_in(fetch.folder / "index.html") == [file_of(fetch, url) for url in urls]
    assert links_in(file_of(fetch, urls[0])) == [file_of(fetch, urls[1])]


def test_the_users_own_index_is_not_replaced(crawl, origin):
    crawl.folder.mkdir()
    (crawl.folder / "index.html").write_text("mine")
    assert "not written by mhs" in crawl.here(origin.url(), OFFLINE, status=1)
    assert (crawl.folder / "index.html").read_text() == "mine"


def test_wgets_k_is_explained(crawl, origin):
    assert "--format offline" in crawl.here(origin.url(), "-qk")
    assert crawl.here(origin.url(), "--insecure") == ""
