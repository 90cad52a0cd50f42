"""`mhs check`: every dead link is reported, and no other."""

import json
import signal

import pytest

from tests.bulk.conftest import html, redirect, run_here, serve, targets
from tests.support.helpers import free_port


def dead_links(*arguments):
    """Each one's error and pages, by URL."""
    ended, stdout, stderr = run_here("check", "--json", *arguments)
    assert ended in (0, 1) and stdout, stderr
    dead = {x["url"]: (x["error"], x["pages"]) for x in json.loads(stdout)["dead"]}
    assert ended == bool(dead)
    return dead


def check(*arguments, status=0):
    ended, *output = run_here("check", *arguments)
    assert ended == status, output
    return tuple(output)


@pytest.fixture
def outside(make_origin):
    return make_origin("127.0.0.2")


def test_dead_links_are_reported_with_their_cause_and_pages(origin, outside, where):
    refused = f"http://127.0.0.3:{free_port()}/"
    gone, lost = origin.url("/docs/gone"), outside.url("/status/410")
    alive = html(outside, "/alive", "never-followed")
    above = html(origin, "/above", "never-followed")
    moved = redirect(origin, "/docs/moved", "/docs/gone")
    links = "a", gone, alive, above, "mailto:a@b", "http://[", moved
    start = html(origin, "/docs/", *links, body="<link rel=stylesheet href=/a.css>")
    inner = html(origin, "/docs/a", gone, lost, refused, body="<img src=/no.png>")
    sheet = serve(origin, "/a.css", "p { background: url(/nor.png) }", "text/css")
    assert dead_links(start, "--retries=0", *where) == {
        gone: ("http_status", [start, inner]),
        moved: ("http_status", [start]),
        lost: ("http_status", [inner]),
        refused: ("connect", [inner]),
        "http://[": ("bad_url", [start]),
        origin.url("/no.png"): ("http_status", [inner]),
        origin.url("/nor.png"): ("http_status", [sheet]),
    }
    assert [x.method for x in outside.seen("/alive")] == ["HEAD"]
    assert not origin.seen("/never") and not outside.seen("/never")
    assert len(origin.seen(gone)) == 1


def test_the_text_and_the_exit_status(origin, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    start = html(origin, "/", "text", "status/404")
    assert check(start, status=1) == (
        f"{origin.url('/status/404')}\n    http_status: HTTP status 404\n    on {start}\n\n"
        "Pages: 1. URLs checked: 3. Dead links: 1.\n",
        "",
    )
    assert check(start, "--accept=403,404-410", "-q") == ("", "")
    assert json.loads(check(start, "--exclude=/status/", "--json")[0]) == {
        "version": 1,
        "pages": 1,
        "checked": 2,
        "dead": [],
    }
    assert "404" in check(origin.url("/status/404"), status=1)[0]
    assert "expected statuses" in check(start, "--accept=ok", status=2)[1]
    assert not list(tmp_path.iterdir())


def test_fragments(origin, outside):
    anchors = "<p id=here><p id=café><a name=old></a><p id=user-content-readme>"
    html(origin, "/a", body=anchors)
    html(origin, "/large", body=" " * 600_000 + anchors)
    early, late = html(outside, "/early", body=anchors), html(outside, "/late", body=anchors)
    serve(origin, "/a.pdf", "%PDF-", "application/pdf")
    redirect(origin, "/moved", "/a")
    redirect(origin, "/merged", "/a#here")
    redirect(origin, "/left", html(outside, "/new", body=anchors))
    good = ["here", "caf%C3%A9", "café", "old", "readme", "", "top", "/route", ":~:text=x"]
    bad = ["a#Here", "large#no", "moved#no", "left#no", "#no", f"{early}#no"]
    fine = ["large#here", "moved#old", "merged#no", "a.pdf#page=2", f"{early}#here", "#own"]
    links = *(f"a#{x}" for x in good), *bad, *fine, late, "last?delay=0.1"
    start = html(origin, "/", *links, body="<p id=own>")
    last = html(origin, "/last", f"{late}#no", f"{late}#here") + "?delay=0.1"
    expected = {x if "://" in x else start + x: ("fragment", [start]) for x in bad}
    assert dead_links(start) == expected | {f"{late}#no": ("fragment", [last])}
    assert [x.method for x in outside.seen("/early")] == ["GET"]
    assert dead_links(start, "--no-fragments") == {}
    assert list(dead_links(start, "--exclude=#no$")) == [f"{start}a#Here"]


def test_no_external_holds_for_redirects_too_and_secrets_stay(origin, outside):
    gone = outside.url("/status/404")
    away = redirect(origin, "/away", gone)
    start = html(origin, "/docs/", gone, away, body=f"<img src={gone}>")
    assert dead_links(start, "--no-external") == {} and not outside.requests
    assert dead_links(start, "-H", "Authorization: secret").keys() == {gone, away}
    assert all("authorization" not in x.headers for x in outside.requests)


def test_what_robots_txt_forbids_is_not_dead_unless_it_is_the_start(origin):
    origin.page("/robots.txt", "User-agent: *\nDisallow: /private")
    start = html(origin, "/", "private")
    assert dead_links(start, "--robots") == {}
    assert dead_links(f"{start}private", "--robots") == {f"{start}private": ("robots", [])}


def test_a_link_is_asked_with_its_own_login(origin, outside):
    private = outside.url("/basic/ada/secret").replace("//", "//ada:secret@")
    assert dead_links(html(origin, "/", private)) == {}


def test_a_long_chain_of_redirects_doesnt_leave_the_site(origin, outside):
    for number in range(25):
        redirect(origin, f"/{number}", f"/{number + 1}" if number < 24 else outside.url())
    dead = dead_links(html(origin, "/", "0"), "--no-external")
    assert ([cause for cause, _ in dead.values()], outside.requests) == (["too_many_redirects"], [])


def test_max_pages_holds_where_links_redirect(origin):
    for number in range(9):
        redirect(origin, f"/{number}", html(origin, f"/{number}/", f"/{number + 1}"))
    assert "Pages: 2." in check(html(origin, "/", "0"), "--max-pages=2")[0]


def test_links_past_a_bound_are_tried_but_not_followed(origin):
    start = html(origin, "/", "a#x", "gone")
    html(origin, "/a", "not-seen")
    for bound in "--depth=0", "--max-pages=1":
        assert dead_links(start, bound).keys() == {f"{start}gone", f"{start}a#x"}


@pytest.mark.parametrize("mishap", [404, 405, 500, 503, "reset", "stall"])
def test_a_server_that_mishandles_head(origin, outside, mishap):
    def answer(exchange):
        if exchange.method == "GET":
            exchange.reply(200)
        elif isinstance(mishap, int):
            exchange.reply(mishap)
        else:
            exchange.reset() if mishap == "reset" else exchange.pause()

    start = html(origin, "/", outside.route("/odd", answer))
    quickly = ["--stall-timeout=1"] * (mishap == "stall")
    assert dead_links(start, "--retries=0", *quickly) == {}


def test_a_large_file_is_not_read_and_an_endless_page_only_in_part(origin):
    file = origin.url("/bytes/1000000", type="image/png", fault="stall", after=1000)
    start = html(origin, "/", file, "endless#somewhere")
    ended, report, _ = run_here("check", start, "--max-size=1M", "--stall-timeout=0")
    assert ended == 1 and report.endswith("Dead links: 0. Not read: 1.\n")


def test_a_page_that_breaks_off_is_dead(origin):
    cut = origin.url("/truncated/1000", type="text/html")
    assert dead_links(html(origin, "/", cut), "--retries=0")[cut][0] == "truncated"


def test_a_429_is_waited_out(origin, outside):
    def limited(exchange):
        exchange.reply(200 if exchange.time > outside.requests[0].time + 0.3 else 429)

    busy = outside.route("/busy/*", limited)
    start = html(origin, "/", *(f"{busy}{n}" for n in range(40)))
    assert len(dead_links(start, "--retries=0", "--max-wait=0")) > 0
    outside.requests.clear()
    assert dead_links(start, "--retries=0") == {}


def test_a_host_that_stays_busy_is_given_up(origin, outside):
    links = [outside.url("/status/429", n=n) for n in range(200)]
    start = html(origin, "/", *links)
    assert dead_links(start, "--retries=0", "--max-wait=0.2").keys() == set(links)
    assert dead_links(start, "--retries=0", "--accept=429") == {}


def test_with_a_folder_it_resumes_once_and_then_starts_afresh(crawl, origin):
    gate = origin.gate()
    start = html(origin, "/", "a#no", gate.url)
    html(origin, "/a")
    crawl.command = "check"
    process = crawl.start(start)
    crawl.wait_for_lines(2)
    gate.wait()
    process.send_signal(signal.SIGINT)
    assert "goes on from here" in crawl.finish(process, status=130)
    gate.release()
    targets(origin)
    assert list(dead_links(start, "-o", crawl.folder)) == [f"{start}a#no"]
    assert len(targets(origin)) == 1
    html(origin, "/a", body="<p id=no>")
    assert dead_links(start, "-o", crawl.folder) == {}
    assert len(crawl.manifest) == 3 and not crawl.files


def test_a_link_that_is_probed_and_then_read_has_one_line(fetch, origin, outside):
    page = html(outside, "/page", body="<p id=x>")
    html(origin, "/later", f"{page}#x")
    check(html(origin, "/", page, "later"), "-o", fetch.folder)
    assert [x.method for x in outside.requests] == ["HEAD", "GET"] and len(fetch.manifest) == 3


def test_a_folder_with_stored_pages_is_left_alone(fetch, origin):
    fetch.here(origin.url())
    assert "of its own" in check(origin.url(), "-o", fetch.folder, status=1)[1]
    assert fetch.body(origin.url()) == b"ok"
