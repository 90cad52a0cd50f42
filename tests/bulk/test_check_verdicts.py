"""A check reports no false dead link, and passes nothing that it hasn't read."""

import json
import resource
import subprocess
import sys

import pytest

from tests.bulk.conftest import html, redirect, run_here, serve


def check(*arguments):
    """Gives the exit status, the dead links and the pages that weren't read."""
    status, text, _ = run_here("check", "--json", *arguments)
    report = json.loads(text)
    return status, *([each["url"] for each in report.get(key, ())] for key in ("dead", "unread"))


def test_get_decides_where_head_is_redirected(origin):
    def answer(x):
        return x.reply(302, "", {"Location": "/absent"}) if x.method == "HEAD" else x.reply(200)

    assert check(html(origin, "/site/", origin.route("/file", answer))) == (0, [], [])


def test_an_outside_redirects_fragment_replaces_the_links(make_origin):
    site, outside = make_origin(), make_origin()
    html(outside, "/new", body="<h1 id=there>")
    moved, kept = redirect(outside, "/old", "/new#there"), redirect(outside, "/kept", "/new")
    assert check(html(site, "/", f"{moved}#gone", f"{kept}#gone")) == (1, [f"{kept}#gone"], [])


@pytest.mark.parametrize("link", ["/style.css", "/moved.css"])
def test_a_stylesheet_is_read_although_a_link_led_to_it_first(origin, link):
    serve(origin, "/style.css", "a { b: url(/absent.png) }", "text/css")
    redirect(origin, "/moved.css", "/style.css")
    html(origin, "/site/later", body=f"<link rel=stylesheet href={link}>")
    assert check(html(origin, "/site/", link, "later")) == (1, [origin.url("/absent.png")], [])


def test_markdown_is_read(origin):
    readme = serve(origin, "/README.md", "[a](absent) `[b](code)`", "text/markdown")
    assert check(readme) == (1, [origin.url("/absent")], [])


def test_what_is_not_read_fails_the_check(origin):
    text = serve(origin, "/notes", "see /absent", "text/plain")
    assert check(text) == (1, [], [text])
    long = html(origin, "/site/long", "absent", body=" " * 2_000_000)
    assert check(html(origin, "/site/", "long"), "--max-size=1M") == (1, [], [long])
    assert "Not read: 1." in run_here("check", text)[1]


def test_a_link_cannot_turn_the_report_around(origin):
    report = run_here("check", html(origin, "/", "http://[\u202egpj.exe"))[1]
    assert "\u202e" not in report and r"\u202egpj.exe" in report


def run_check(url, **popen):
    command = [sys.executable, "-m", "mhs.cli.main", "check", url]
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, **popen)


def test_a_full_temporary_folder_makes_no_link_dead(origin):
    html(origin, "/site/long", body=" " * 2_000_000)

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    start = html(origin, "/site/", "long")
    done = run_check(start, stdout=subprocess.PIPE, preexec_fn=limit_files)
    assert (done.returncode, done.stdout) == (1, "")
    assert "mhs-check-" in done.stderr and "File too large" in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/full")
def test_a_full_stdout_is_named(origin):
    with open("/dev/full", "w") as full:
        done = run_check(html(origin, "/"), stdout=full)
    assert done.returncode == 1
    assert done.stderr == "mhs check: can't write to standard output: No space left on device\n"


def test_a_challenge_is_not_read_as_the_page(origin, make_origin):
    own, outside = (
        each.page("/guarded", "<a href=/solve>Wait</a>", 202, {"Content-Type": "text/html"})
        for each in (origin, make_origin("127.0.0.2"))
    )
    status, report, _ = run_here("check", html(origin, "/", f"{own}#a", f"{outside}#a"), "--json")
    report = json.loads(report)
    assert (status, report["dead"], [each["url"] for each in report["unread"]]) == (1, [], [own])
