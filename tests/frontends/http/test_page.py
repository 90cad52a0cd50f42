"""The status page, and other people's pages, in a real browser."""

import json
import os
import re
import shlex
import signal

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.frontends.http.caller import JSON, Caller
from tests.frontends.http.test_status import metrics
from tests.support import free_port, gone, require, wait_for
from tests.support.helpers import PATIENCE

TOKEN = "t0ken-s3cret"
MARKUP = "<b id=injected>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--no-proxy-server"]
NO_LOOKUPS = "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"

pytestmark = pytest.mark.slow
expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def browser():
    chromium = require("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[*QUIET, NO_LOOKUPS])


@pytest.fixture
def page(browser):
    with browser.new_page() as page:
        yield page


@pytest.fixture
def make_team_api(make_api, names):
    """A server that finds every name under .test at 127.0.0.1."""
    return lambda **sections: make_api(
        engine={"dns_servers": names.address} | sections.pop("engine", {}), **sections
    )


def visit(page, api):
    page.goto(f"http://127.0.0.1:{api.port}/")
    expect(page.locator("#link")).to_have_text("live")


def row(page, table, text):
    return page.locator(f"#{table} tr", has_text=text)


def figure(page, table, text, title):
    return row(page, table, text).locator(f"[data-label='{title}']")


def enter(page, token):
    page.fill("#token", token)
    page.press("#token", "Enter")


def as_client(name):
    return {"MHS-Client": name}


def test_the_page_shows_the_server_live(make_api, origin, page):
    api = make_api(server={"token": TOKEN}, scheduler={"load": 2, "instance_max": 1})
    gate = origin.gate(1000, after=250)
    page.set_extra_http_headers(api.headers)  # only the operator sees paths
    address, requests, problems = f"http://127.0.0.1:{api.port}/", [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", problems.append)
    page.goto(address)
    expect(page.locator("#transfers")).to_have_text("Nothing is running.")

    api.fetch(origin.url(), origin.url(f"/status/404/{MARKUP}").replace("//", "//me:pa55word@"))
    with api.open(
        "/v1/fetch", {"urls": [gate.url, origin.url(f"/stall/{MARKUP}")]}, {"MHS-Client": MARKUP}
    ):
        expect(page.locator("#clients")).to_contain_text(MARKUP)
        expect(page.locator("#hosts")).to_contain_text(MARKUP)
        expect(page.locator("[role=progressbar][aria-valuenow='250']")).to_be_visible()
        expect(page.locator("#transfers")).to_contain_text(MARKUP)
        expect(page.locator("#instances .over")).to_have_attribute("aria-valuenow", "2")
        expect(page.locator("#errors")).to_contain_text(MARKUP)
        expect(page.locator("#succeeded")).to_have_text("1")
        expect(page.locator("#chart polyline")).to_have_count(2)
        assert page.locator("#injected").count() == 0
        assert "pa55word" not in page.content()
    assert set(requests) == {address, f"{address}v1/status"}
    assert problems == []

    api.server.kill()
    expect(page.locator("#link")).to_contain_text("no answer")


def test_the_cache_shows_in_results_metrics_and_the_page(make_api, origin, page, tmp_path):
    api = make_api(engine={"cache_dir": tmp_path}, scheduler={"instance_max": 1})
    url = origin.page("/page", "x", headers={"Cache-Control": "max-age=600"})
    page.goto(f"http://127.0.0.1:{api.port}/")
    expect(page.locator("#succeeded")).to_have_text("0")
    expect(page.locator("#cache")).to_be_hidden()
    assert api.fetch(url)[0]["cache"] is None
    api.ask("/v1/fetch", {"urls": [url] * 3}, as_client("reader"))
    expect(page.locator("#cached")).to_have_text("75%")
    expect(page.get_by_text("3 hits, 1 miss")).to_be_visible()
    expect(page.locator("#clients tr").first).to_contain_text("reader")
    for title, text in ("Requests", "3"), ("Cache hits", "3"), ("Bytes", "3 B"):
        expect(figure(page, "clients", "reader", title)).to_have_text(text)
    seen = metrics(api)
    assert seen["mhs_cache_requests_total", "hit"] == 3
    assert seen["mhs_client_cache_hits_total", "reader"] == 3


def test_the_page_asks_for_the_token_and_keeps_it_to_itself(make_api, page):
    api, requests = make_api(server={"token": TOKEN}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(f"http://127.0.0.1:{api.port}/")
    for token, selector, text in [("x", "#login-problem", "not the"), (TOKEN, "#link", "live")]:
        enter(page, token)
        expect(page.locator(selector)).to_contain_text(text)
    expect(page.locator("#instances")).to_contain_text("serving")
    kept = page.evaluate("JSON.stringify([localStorage, sessionStorage, document.cookie])")
    places = [page.content(), page.input_value("#token"), page.url, kept, api.server.log, *requests]
    assert TOKEN not in "".join(places)


def test_hosts_in_trouble_come_first_with_its_kind(make_team_api, origin, tls_origin, page):
    api = make_team_api()
    api.fetch(
        *(origin.url(host=f"busy{n}.test") for n in range(25) for _ in range(3)),
        *[origin.url("/status/404", host="busy0.test")] * 9,
        origin.url("/delay/0.9", host="tardy.test"),
        origin.url("/status/403", host="closed.test"),
        origin.url(host="missing.test"),
        tls_origin.url(host="unsigned.test"),
        {"url": origin.url("/flaky/2", host="strict.test", with_=429), "retries": 3},
    )
    api.fetch(*[origin.url("/status/404", host="busy0.test")] * 30)
    visit(page, api)
    kinds = {
        "strict.test": r"throttling 429\s×\s2.*2 retries",
        "tardy.test": "slow",
        "closed.test": r"refusing 403\s×\s1",
        "missing.test": "DNS failure.*no such name",
        "unsigned.test": "TLS failure.*certificate",
        "busy0.test": r"404\s×\s39",
    }
    for host, kind in kinds.items():
        expect(row(page, "hosts", host)).to_contain_text(re.compile(kind))
    expect(page.locator("#hosts-more")).to_contain_text("10 further hosts are not shown")
    expect(page.locator("#hosts-verdict")).to_contain_text("1 TLS failure")
    expect(figure(page, "hosts", "tardy.test", "Response")).to_have_text(re.compile(r"9\d\d ms| s"))
    for error in "dns", "certificate":  # after a flood of 404s
        expect(page.locator("#errors .bad", has_text=error)).to_be_visible()
    page.press("#hosts-toggle", "Enter")
    expect(page.locator("#hosts tr")).to_have_count(20)
    is_fine = [badge == "fine" for badge in page.locator("#hosts .badge").all_inner_texts()]
    assert is_fine == sorted(is_fine)

    hosts, seen = {host["host"]: host for host in api.status()["hosts"]}, metrics(api)
    assert (hosts["strict.test"]["errors"], hosts["strict.test"]["retries"]) == (0, 2)
    assert hosts["tardy.test"]["response_time"] >= 0.9 > hosts["closed.test"]["response_time"]
    assert seen["mhs_hosts_in_trouble", "tls"] == seen["mhs_hosts_in_trouble", "dns"] == 1
    assert seen["mhs_host_recent_problems", "busy0.test", "404"] == 39


def test_retries_that_wait_are_queued_and_a_client_that_gives_up_shows(make_api, origin, page):
    api, gate = make_api(), origin.gate()

    def refuse_when_all_have_come(exchange):
        gate.hold(exchange)
        exchange.reply(429, "", {"Retry-After": "100"})

    order = {"urls": [origin.route("/paused", refuse_when_all_have_come)] * 3, "retries": 3}
    with api.open("/v1/fetch", order, as_client("hasty")):
        origin.wait_for_requests(3)
        gate.release()
        visit(page, api)
        expect(figure(page, "hosts", "Pauses until", "Running")).to_have_text("0")
        expect(figure(page, "hosts", "Retry-After", "Queued")).to_have_text("3")
        expect(figure(page, "hosts", "throttling", "Clients")).to_have_text("hasty")
        expect(page.locator("#load-verdict")).to_contain_text("From hasty")
    expect(row(page, "errors", "hasty")).to_contain_text("left with 3 transfers unfinished")
    expect(figure(page, "clients", "hasty", "Cancelled")).to_have_text("3")
    expect(figure(page, "hosts", "throttling", "Queued")).to_have_text("0")


def test_counts_outlive_instances_and_a_lost_one_shows(make_api, origin, page):
    api, gate = make_api(scheduler={"instance_max": 1}), origin.gate()
    api.ask("/v1/fetch", {"urls": [origin.url("/bytes/10")] * 20}, as_client("steady"))
    [first] = api.server.report().pids
    api.server.reload()
    wait_for(lambda: gone(first))
    with api.open("/v1/fetch", {"urls": [gate.url] * 2}, as_client("steady")):
        gate.wait(2)
        visit(page, api)
        expect(figure(page, "clients", "steady", "Requests")).to_have_text("22")
        expect(page.locator("#server-verdict")).to_contain_text("Healthy")
        os.kill(api.status()["instances"][0]["pid"], signal.SIGKILL)
        expect(row(page, "errors", "instance_lost")).to_contain_text("2 pages: killed by signal 9")
    expect(page.locator("#server-verdict")).to_contain_text("Lost an instance")
    expect(page.locator("#lost")).to_have_text("2")
    expect(figure(page, "clients", "steady", "Requests")).to_have_text("22")
    seen = metrics(api)
    assert (seen["mhs_client_bytes_total", "steady"], seen[("mhs_lost_pages_total",)]) == (200, 2)


def test_an_idle_server_shows_its_ports_and_a_request_that_works(make_api, origin, page):
    api = make_api()
    visit(page, api)
    for port in api.server.ports.values():
        expect(page.locator("#server-verdict")).to_contain_text(str(port))
    page.click("#copy")
    command = page.evaluate("String(getSelection())").replace("https://example.org/", origin.url())
    program, url, _, header, _, body = shlex.split(command)
    reply = page.request.post(url, data=body.encode(), headers=dict([header.split(": ")]))
    assert (program, reply.json()["status"]) == ("curl", 200)


def test_a_selection_outlasts_updates_and_its_row(make_team_api, origin, page):
    api, gate = make_team_api(), origin.gate(1000, after=250)
    with api.open("/v1/fetch", {"urls": [gate.url]}) as response:
        visit(page, api)
        page.locator("#transfers .url").click(click_count=3)
        selected = page.evaluate("String(getSelection())")
        assert origin.url("/") in selected
        gate.release()
        response.read()
    expect(page.locator("#succeeded")).to_have_text("1")
    assert page.evaluate("String(getSelection())") == selected

    page.locator("#hosts .url").select_text()
    api.fetch(origin.url("/status/403", host="closed.test"))  # whose row goes on top
    expect(page.locator("#hosts tr").first).to_contain_text("closed.test")
    assert page.evaluate("String(getSelection())").strip() == "127.0.0.1"
    expect(page.locator("#transfers")).to_have_text("Nothing is running.")


# The texts that are cut off, or that reach beyond the window.
UNREADABLE = """() => [...document.querySelectorAll("body *")].filter((element) => {
  const box = element.getBoundingClientRect();
  const isCut = element.scrollWidth > element.clientWidth + 1;
  const isText = element instanceof HTMLElement && element.checkVisibility();
  return isText && (box.left < 0 || box.right > innerWidth || (element.clientWidth && isCut));
}).map((element) => `${innerWidth} px: ${element.outerHTML.slice(0, 80)}`)"""


def test_everything_can_be_read_on_a_phone_and_stays_in_order(make_team_api, origin, page):
    api = make_team_api(server={"token": TOKEN})
    page.set_extra_http_headers(api.headers)
    page.set_viewport_size({"width": 390, "height": 700})
    visit(page, api)
    assert page.evaluate(UNREADABLE) == []
    host, name = f"missing.{'h' * 60}.{'o' * 60}.test", "n" * 64
    urls = [origin.url(f"/{'p' * 100}/\u202egpj.exe", host=host), origin.url(f"/stall/{'s' * 200}")]
    with api.open("/v1/fetch", {"urls": urls}, as_client(name)):
        expect(page.locator("#errors")).to_contain_text("/\\u202egpj.exe")
        expect(page.locator("#transfers")).to_contain_text("s" * 200)
        expect(row(page, "hosts", host)).to_contain_text(name)
        assert "\u202e" not in page.content()
        for width in 1200, 960, 390:
            page.set_viewport_size({"width": width, "height": 700})
            assert page.evaluate(UNREADABLE) == []
        page.locator("#transfers").scroll_into_view_if_needed()
        api.server.kill()
    expect(page.locator("#outage")).to_be_in_viewport(ratio=1)
    expect(page.locator("#server-verdict")).not_to_contain_text("Healthy")


def test_a_new_token_and_a_restart_are_told_and_old_data_goes(make_api, origin, page):
    api = make_api(http={"port": free_port()}, server={"token": TOKEN})
    api.fetch(origin.url("/status/404/private"))
    page.goto(f"http://127.0.0.1:{api.port}/")
    enter(page, TOKEN)
    expect(page.locator("#errors")).to_contain_text("private")

    api.server.kill()
    other = make_api(http={"port": api.port}, server={"token": "another"})
    expect(page.locator("#notice")).to_contain_text("The token stopped working")
    expect(page.locator("#link")).to_have_text("locked")
    assert "private" not in page.content()

    other.server.kill()
    make_api(http={"port": api.port})  # a locked page notices that it needs no token now
    expect(page.locator("#notice")).to_contain_text("The server restarted")
    expect(page.locator("#failed")).to_have_text("0")
    expect(page.locator("#login")).to_be_hidden()


def test_an_operator_on_a_trusted_network_can_enter_the_token(make_api, origin, page):
    api = make_api(server={"token": TOKEN, "trusted_networks": "127.0.0.0/8"})
    Caller(api.server).fetch(origin.url("/status/404/private"))
    visit(page, api)
    expect(page.locator("#errors")).to_contain_text("/…")
    page.click("#change-token")
    enter(page, "wrong")
    expect(page.locator("#login-problem")).to_contain_text("not the token")
    enter(page, TOKEN)
    expect(page.locator("#errors")).to_contain_text("private")
    page.get_by_text("Forget the token").click()
    expect(page.locator("#errors")).to_contain_text("/…")

    page.click("#change-token")
    enter(page, TOKEN)
    expect(page.locator("#errors")).to_contain_text("private")
    api.server.reload(server={"token": "another"})
    expect(page.locator("#notice")).to_contain_text("The token stopped working")
    assert "private" not in page.content()


def test_a_named_client_sees_what_is_left_of_its_quota(make_server, origin, page):
    token = "token-of-the-nightly-job"
    settings = {
        "server": {"frontends": "line, http", "trusted_networks": "127.0.0.0/8"},
        "client:nightly": {"token": token, "quota_requests": "2/h", "quota_bytes": "5GB/d"},
    }
    api = Caller(make_server(settings), token)
    api.fetch(*[origin.url()] * 3)
    page.set_extra_http_headers(api.headers)
    visit(page, api)
    left = re.compile(r"0 of 2 requestsrenews at .* of 5.* GB")
    expect(figure(page, "clients", "nightly", "Quota left")).to_have_text(left)
    page.set_extra_http_headers({})  # a guest sees no named client, and must not be told "Idle"
    expect(page.locator("#load-verdict")).to_contain_text("Only the operator's token")


def test_another_site_can_not_drive_the_server(api, origin, page):
    page.goto(origin.page("/site", "<p>hello", headers={"Content-Type": "text/html"}))
    outcomes = page.evaluate(
        """([base, body, headers]) => Promise.all([
          fetch(base + "/v1/fetch", {method: "POST", body, mode: "no-cors"}),
          fetch(base + "/v1/fetch", {method: "POST", body, headers}),
          fetch(base + "/v1/status"),
        ].map((call) => call.then((reply) => reply.text(), () => "")))""",
        [f"http://127.0.0.1:{api.port}", json.dumps({"urls": [origin.url("/echo")]}), JSON],
    )
    assert outcomes == ["", "", ""]
    assert not origin.seen("/echo")
    assert page.goto(f"http://rebound.test:{api.port}/v1/status").status == 403
