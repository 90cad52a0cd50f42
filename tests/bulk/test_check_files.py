"""`mhs check PATH`, .mhsignore and the forms of the report."""

import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import turbohtml
from markdown_it import MarkdownIt

from tests.bulk.conftest import html, run_here
from tests.bulk.test_check import check


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())


def links(*references):
    return "\n".join(f'<a href="{reference}">.</a>' for reference in references)


def findings(*arguments):
    """Each dead link's error and places, and `unread` for each page that wasn't read."""
    ended, stdout, stderr = run_here("check", "--json", *arguments)
    assert stdout, stderr
    report = json.loads(stdout)
    found = {
        x["url"]: " ".join([x["error"], *(f"{at['page']}:{at['line']}" for at in x["places"])])
        for x in report["dead"]
    } | {x["url"]: "unread" for x in report.get("unread", ())}
    assert ended == bool(found)
    return found


def test_a_built_site():
    good = "a/", "a", "/a/#x", "a/index.html?q#x", "100%25%20%23.html", "#top", "mailto:a@b", "/"
    write(
        {
            "site/index.html": links(
                "gone.html#x", "empty/", "a/#no", "s.css/", "gone.html", *good
            ),
            "site/a/index.html": "<p id=x>\n<img data-src=../lazy.png>\n<style>\na{b:url(/no.png)}",
            "site/100% #.html": links("%00", "http://["),
            "site/empty/file.txt": "",
            "site/unlinked.htm": "<base href=a/>" + links("index.html#x", "/gone.html"),
            "site/s.css": "a{}\n\n@import 'no.css';",
            "site/node_modules/x.html": links("no"),
        }
    )
    assert findings("site") == {
        "site/gone.html": "not_found site/index.html:1 site/index.html:5 site/unlinked.htm:2",
        "site/empty/": "not_found site/index.html:2",
        "site/a/index.html#no": "fragment site/index.html:3",
        "site/s.css/": "not_found site/index.html:4",
        "site/lazy.png": "not_found site/a/index.html:2",
        "site/no.png": "not_found site/a/index.html:4",
        "site/no.css": "not_found site/s.css:3",
        "site/\0": "not_found site/100% #.html:1",
        "http://[": "bad_url site/100% #.html:2",
    }
    assert "    on site/s.css:3\n" in check("site", status=1)[0]
    assert "site/a/index.html#no" not in findings("site", "--no-fragments")


def test_links_to_the_base_url_are_checked_on_the_disk(origin):
    base, beside = origin.url("/docs"), origin.url("/status/404")
    write({"site/index.html": links(f"{base}/new/#x", "/docs/gone", "../status/404", base)})
    write({"site/new/index.html": "<p id=x>"})
    assert findings("site", "--base-url", base) == {
        "site/gone": "not_found site/index.html:2",
        beside: "http_status site/index.html:3",
    }
    assert {x.target for x in origin.requests} == {"/status/404"}


def test_markdown_in_a_repository():
    good = (
        "/src",
        "../src/",
        "../src/a.py#L1",
        "/README.md#Über-it",
        "..#über-it",
        "../../../issues/1",
    )
    bad = "/README.md#no", "/docs/gone.md", "../../secret.md#x", "../" * 14 + "etc/passwd"
    write(
        {
            ".git/HEAD": "",
            "README.md": "# Über it\n[not checked](gone)",
            "src/a.py": "",
            "docs/a.md": "\n".join(f"[.]({x})" for x in (*bad, *good, "a.md?plain=1#L2")),
        }
    )
    assert (
        findings("docs")
        == findings("docs/a.md")
        == {
            "README.md#no": "fragment docs/a.md:1",
            "docs/gone.md": "not_found docs/a.md:2",
            f"{Path.cwd().parent}/secret.md": "outside docs/a.md:3",
            "/etc/passwd": "outside docs/a.md:4",
        }
    )


def test_nothing_is_read_outside_the_given_paths(origin):
    write({"private/a.md": f"[.]({origin.url()})", "site/in/b.md": "# B"})
    write(
        {
            "site/index.md": "[.](out.md#x) [.](dir/a.md) [.](lib.js) "
            "[.](same/b.md#b) [.](%2e%2e%2fprivate)"
        }
    )
    for name, target in {"out.md": "a.md", "lib.js": "a.md", "dir": ""}.items():
        Path("site", name).symlink_to(f"../private/{target}")
    Path("site/same").symlink_to("in")
    Path("site/in/loop").symlink_to("..")
    os.mkfifo("site/pipe.md")
    assert findings("site") == {
        "site/dir/a.md": "outside site/index.md:1",
        "private": "outside site/index.md:1",
        **dict.fromkeys(["site/out.md", "site/dir", "site/pipe.md"], "unread"),
    }
    assert not origin.requests


def test_links_to_the_web_go_through_the_engine_and_lead_to_no_file(origin, make_origin):
    outside = make_origin("127.0.0.2")
    page, gone = html(outside, "/page", "never", body="<p id=x>"), outside.url("/status/404")
    write({"a.md": f"[.]({page}#x)\n[.]({page}#no)\n{gone}."})
    assert findings("a.md", "--no-external") == {} and not outside.requests
    live = html(origin, "/", Path("gone.md").absolute().as_uri(), gone, body="\n")
    assert findings("a.md", live, "-H", "Authorization: secret") == {
        f"{page}#no": "fragment a.md:2",
        gone: f"http_status a.md:3 {live}:2",
    }
    assert not outside.seen("/never") and "referer" not in outside.seen("/page")[0].headers
    assert all("authorization" not in x.headers for x in outside.requests)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_files_give_the_same_however_they_were_saved(encoding):
    end = {"utf-8": "\n", "utf-16": "\r"}.get(encoding, "\r\n")
    text = "---\na: b\n---\n# Café\n[.](#café) [.](thé.pdf) [.](#L2)\n[.](no)"
    patterns = "thé\\.pdf$ \n\n# a comment\n ^drafts/  # why\n\\#L\\d"
    write({"docs/a.md": text.replace("\n", end).encode(encoding), "docs/drafts/b.md": "[.](x)"})
    write({".mhsignore": patterns.replace("\n", end).encode(encoding)})
    assert findings("docs") == {"docs/no": "not_found docs/a.md:6"}


def test_names_beyond_the_locale():
    write({"a.md": "[.](thé.md) [.](là.md) [.](où.md)", "là.md": "", ".mhsignore": "où"})
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    ascii_only.pop("PYTHONIOENCODING", None)  # which tox sets
    command = [sys.executable, "-m", "mhs.cli.main", "check", "."]
    done = subprocess.run(command, env=ascii_only, capture_output=True, text=True)
    assert done.stdout.startswith("th\\xe9.md\n") and "Dead links: 1." in done.stdout, done.stderr


def test_mhsignore_holds_for_a_live_site(origin):
    gone = origin.url("/status/404?a=(1)")
    write({".mhsignore": gone})
    assert findings(html(origin, "/", gone)) == {}


def test_what_cannot_be_checked_is_named():
    write({"empty/a.txt": "", "big.md": "x" * 2000, "binary.md": b"\0\0\1\0"})
    paths = "empty", "empty/a.txt", "big.md", "binary.md"
    assert findings(*paths, "--max-size=1k") == dict.fromkeys(paths, "unread")
    assert "no such file or folder" in check("example.org", status=2)[1]
    assert "needs the path" in check("http://h.test/", "--base-url=http://h.test/", status=2)[1]
    write({".mhsignore": "\n*.pdf"})
    assert "line 2: expected a regular expression" in check("big.md", status=2)[1]


def test_in_every_report_a_links_text_stays_text():
    name, target = "a,b: `c` 5%.html", "<b>`|@x\n::error::[y](z)&\uffff"
    write({name: "\n" + links("%3Cb%3E`|@x%0A::error::[y](z)&amp;%EF%BF%BF")})
    shown = target.replace("\n", "\\n")

    def report(form):
        return check(".", f"--report={form}", "-q", status=1)[0]

    page = turbohtml.parse(MarkdownIt().render(report("markdown")))
    assert [x.text for x in page.select("code")][::2] == [shown, f"{name}:2"]
    assert not page.select("a, b")
    (suite,) = ElementTree.fromstring(report("junit"))
    (case,) = suite
    assert (suite.get("failures"), case.get("file"), case.get("line")) == ("1", name, "2")
    assert case.get("name") == shown.replace("\uffff", "\\uffff")
    assert report("github") == (
        "::error file=a%2Cb%3A `c` 5%25.html,line=2,title=Dead link"
        f"::{shown}: not_found: no such file or folder\n"
    )
    write({name: ""})
    assert ElementTree.fromstring(check(".", "--report=junit")[0]).get("failures") == "0"


def test_sitemaps_bring_unlinked_pages(origin):
    start, unlinked, gone = html(origin, "/"), html(origin, "/unlinked", "no"), origin.url("/gone")
    sitemap, broken = origin.page("/map.txt", f"{unlinked}\n{gone}"), origin.url("/status/404")
    origin.page("/robots.txt", f"Sitemap: {sitemap}\nSitemap: {broken}")
    assert findings(start) == {}
    assert findings(start, "--sitemaps") == {
        origin.url("/no"): f"http_status {unlinked}:1",
        gone: f"http_status {sitemap}:None",
        broken: "unread",
    }
