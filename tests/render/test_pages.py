"""When a page is rendered, when it is ready, and what is stored of it."""

import hashlib
import json

import pytest

from tests.render.conftest import manifest, shell, texts

pytestmark = pytest.mark.slow

STATIC = "<title>Static</title><p id=text>As it came.</p><script>text.append(' And more.')</script>"


def test_each_kind_of_page_is_ready_with_the_text_that_it_shows(web, tmp_path):
    style = "<link rel=stylesheet href=style.css>"
    pages = {
        "timer": (shell("show('<p>Soon</p>'); setTimeout(show, 700, '<p>Now</p>')"), "Now"),
        "late": (shell("show('Loading…'); setTimeout(show, 2500, '<p>Late</p>')"), "Late"),
        "chain": (
            shell(
                "const text = name => fetch(name).then(r => r.text());"
                "text('first.txt').then(text).then(show)"
            ),
            "Second, in Köln",
        ),
        "hidden": (
            shell("show('<p>Seen</p><p class=a>A</p><p class=b>B</p><p class=c>C</p>')", style),
            "Seen",
        ),
        "cell": (
            shell("show('<table><td>1<td class=d>2<td>3</table>')", style),
            "| 1 |  | 3 |\n| --- | --- | --- |",
        ),
        "shadow": (shell("root.attachShadow({mode: 'closed'}).innerHTML = '<p>In</p>'"), "In"),
        "utf8": (shell("show('<p>Grüße</p>')"), "Grüße"),
        "leaves": (shell("location.replace('utf8.html')"), "Grüße"),
        "route": (shell("location.replace('routes.html#/a')"), "At #/a"),
        "reload": (
            shell(
                "if (sessionStorage.seen) show('<p>Again</p>');"
                "else { sessionStorage.seen = 1; location.reload(); }"
            ),
            "Again",
        ),
        "media": (shell("show('<p>Text</p><img src=a.png alt><video src=a.mp4>')"), "Text"),
        "static": (STATIC, "As it came."),
    }
    web.publish({f"ready/{name}.html": html for name, (html, _) in pages.items()})
    web.publish(
        {
            "ready/first.txt": "second.txt",
            "ready/second.txt": "<p>Second, in Köln</p>",
            "ready/routes.html": shell("show(`<p>At ${location.hash}</p>`)"),
            "ready/style.css": "div .a {display: none} div .b {visibility: hidden}"
            "div .c {position: absolute; left: -9999px} div .d {opacity: 0}",
        }
    )
    urls = [f"{web.url}/ready/{name}.html" for name in pages]
    flags = "--format", "markdown", "--no-links", "--render", "auto"
    done = web.mhs("fetch", *urls, "-o", tmp_path, *flags)
    found = {url: text.strip() for url, text in texts(tmp_path).items()}
    assert found == {f"/ready/{name}.html": text for name, (_, text) in pages.items()}, done.stderr
    assert web.requests("/ready/a.") == []


def test_files_hold_the_rendered_page_through_reruns_and_refreshes(web, tmp_path):
    app = shell("fetch('news.txt').then(r => r.text()).then(show)")
    files = {"app.html": app, "static.html": STATIC, "news.txt": "<p>Old news</p>"}
    web.publish({f"files/{name}": text for name, text in files.items()})

    def fetch(*flags):
        web.forget_requests()
        web.mhs("fetch", *(f"{web.url}/files/{name}" for name in files), "-o", tmp_path, *flags)
        for line in manifest(tmp_path).values():
            stored = (tmp_path / line["path"]).read_bytes()
            assert (len(stored), hashlib.sha256(stored).hexdigest()) == (
                line["size"],
                line["sha256"],
            )
        return {url.removeprefix("/files/"): text for url, text in texts(tmp_path).items()}

    assert fetch() == files
    stored = fetch("--render", "auto")
    assert "<p>Old news</p>" in stored["app.html"] and stored["static.html"] == STATIC
    for flags in ("--render", "auto"), ():
        assert fetch(*flags) == stored and web.requests() == []

    web.publish({"files/news.txt": "<p>New news</p>"})
    assert fetch("--refresh")["app.html"] == stored["app.html"]
    assert manifest(tmp_path)["/files/app.html"]["refresh_failure"]["error"] == "needs_javascript"
    assert "<p>New news</p>" in fetch("--refresh", "--render", "auto")["app.html"]
    changes = map(json.loads, (tmp_path / "changes.jsonl").read_text().splitlines())
    assert {"url": f"{web.url}/files/app.html", "change": "changed"} in changes

    assert "As it came. And more." in fetch("--render", "always")["static.html"]
    assert [entry["path"] for entry in web.requests()] == ["/files/static.html"]


def test_child_processes_render_too(web, tmp_path):
    web.publish({"child.html": shell("show(`<p>From ${location.hostname}</p>`)")})
    urls = [f"http://127.0.0.{n}:8000/child.html" for n in (1, 3)]
    flags = "--format", "markdown", "--render", "auto", "--processes", "2"
    done = web.mhs("fetch", *urls, "-o", tmp_path, *flags)
    found = sorted(text.strip() for text in texts(tmp_path).values())
    assert found == ["From 127.0.0.1", "From 127.0.0.3"], done.stderr


def test_get_renders_a_route_and_fetches_the_page_once(web):
    web.publish({"get.html": shell("show(`<p>${location.hash} ${navigator.userAgent}</p>`)")})
    url = f"{web.url}/get.html#/guide"
    assert "--render auto" in web.mhs("get", url, "--format", "markdown").stderr
    web.forget_requests()
    done = web.mhs("get", url, "--format", "markdown", "--render", "auto")
    assert "#/guide mhs/" in done.stdout, done.stderr
    assert [entry["path"] for entry in web.requests()] == ["/get.html"]


def test_auto_starts_the_browser_only_for_a_shell(web, tmp_path):
    web.publish({"lazy/index.html": STATIC, "lazy/app.html": shell("")})
    browser = tmp_path / "browser"
    browser.write_text("#!/bin/sh\necho no libraries >&2\n")
    browser.chmod(0o755)
    flags = "--render", "auto", "--browser", browser
    for command in ("get",), ("check",), ("crawl", "-o", tmp_path / "out"):
        assert web.mhs(*command, f"{web.url}/lazy/", *flags).returncode == 0
        done = web.mhs(*command, f"{web.url}/lazy/app.html", *flags)
        assert done.returncode and f"can't start the browser {browser}: no libraries" in done.stderr
