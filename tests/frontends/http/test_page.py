"""The status page, and other people's pages, in a real browser."""

import json

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.frontends.http.caller import JSON
from tests.support import require
from tests.support.helpers import PATIENCE

TOKEN = "t0ken-s3cret"
MARKUP = "<b id=injected>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--no-proxy-server"]
NO_LOOKUPS = "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"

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
    assert [api.fetch(url)[0]["cache"] for _ in range(4)] == [None, "hit", "hit", "hit"]
    expect(page.locator("#cached")).to_have_text("75%")
    expect(page.locator("#cache")).to_be_visible()
    metrics = page.request.get(f"http://127.0.0.1:{api.port}/metrics").text()
    assert 'mhs_cache_requests_total{outcome="hit"} 3.0' in metrics


def test_the_page_asks_for_the_token_and_keeps_it_to_itself(make_api, page):
    api, requests = make_api(server={"token": TOKEN}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(f"http://127.0.0.1:{api.port}/")
    for token, selector, text in [("x", "#login-problem", "not the"), (TOKEN, "#link", "live")]:
        page.fill("#token", token)
        page.press("#token", "Enter")
        expect(page.locator(selector)).to_contain_text(text)
    expect(page.locator("#instances")).to_contain_text("serving")
    kept = page.evaluate("JSON.stringify([localStorage, sessionStorage, document.cookie])")
    places = [page.content(), page.input_value("#token"), page.url, kept, api.server.log, *requests]
    assert TOKEN not in "".join(places)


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
