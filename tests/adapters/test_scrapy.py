import pickle
import subprocess
import sys

import pytest

from tests.adapters.conftest import PATHS, UNANSWERED, take_requests
from tests.support import ROOT, content

ON_MHS = {
    "DOWNLOAD_HANDLERS": dict.fromkeys(["http", "https"], "mhs.adapters.scrapy.DownloadHandler")
}


def crawl(*crawls):
    command = [sys.executable, "-m", "tests.adapters.spider"]
    done = subprocess.run(command, input=pickle.dumps(crawls), stdout=subprocess.PIPE, cwd=ROOT)
    assert done.returncode == 0
    return pickle.loads(done.stdout)


def cases(origin, tls_origin, mute, proxy, refused_url):
    url, stalled = origin.url(), origin.url("/bytes/9?after=3&fault=stall")
    through = proxy.url("").replace("//", "//ann:s%40cret@")
    return [
        *({"url": origin.url(path)} for path in PATHS),
        *({"url": mute.url(path)} for path in UNANSWERED),
        {"url": refused_url},
        {"url": origin.url('/text/a/../{b}\\"'), "meta": {"verbatim_url": True}},
        {"url": tls_origin.url()},
        {"url": url + "#fragment", "method": "HEAD"},
        {"url": url, "method": "POST"},
        {"url": url, "method": "PUT", "body": content(200000), "cookies": {"a": "b"}},
        {"url": url + "?odd", "headers": {"X-A": ["1", "2"], "X-B": b"\xe9", "Accept": None}},
        {"url": url + "?proxy", "meta": {"proxy": through}},
        {"url": stalled, "meta": {"download_timeout": 1, "dont_retry": True}},
        {"url": stalled, "meta": {"stop": "headers"}},
        {"url": stalled, "meta": {"stop": "bytes"}},
        {"url": origin.url("/bytes/2000"), "meta": {"download_maxsize": 1000}},
        {"url": origin.url("/endless"), "meta": {"download_maxsize": 100000}},
        {"url": origin.url("/truncated/100"), "meta": {"download_fail_on_dataloss": False}},
    ]


def test_a_spider_sees_and_sends_the_same(
    eager_server, origin, make_origin, tls_origin, proxy, refused_url
):
    mute = make_origin()
    requests = cases(origin, tls_origin, mute, proxy, refused_url)
    ways = {
        "stock": {},
        "embedded": ON_MHS,
        "server": ON_MHS | {"MHS_SERVER": eager_server.address},
    }

    origin.page("/flaky/1", "never mended", 503)
    stock, *others = crawl(*((ways[way] | {"USER_AGENT": way}, requests) for way in ways))
    assert stock[PATHS.index("/gzip/50000")]["body"] == content(50000)
    assert stock[-1]["flags"] == ["dataloss"]
    for outcomes in others:
        for request, expected, found in zip(requests, stock, outcomes, strict=True):
            assert found | {"message": ""} == expected | {"message": ""}, request["url"]

    sent = {way: [] for way in ways}
    for server in origin, tls_origin, mute, proxy:
        for method, target, headers, body in take_requests(server):
            way = dict(headers)["User-Agent"]
            headers.remove(("User-Agent", way))
            sent[way].append((method, target, headers, body))
    assert sorted(sent["embedded"]) == sorted(sent["server"]) == sorted(sent["stock"])


def test_the_log_has_the_stock_handlers_hint_and_no_deprecation(origin):
    requests = [{"url": origin.url("/truncated/100")}] * 2
    command = [sys.executable, "-m", "tests.adapters.spider", "WARNING"]
    done = subprocess.run(
        command, input=pickle.dumps([(ON_MHS, requests)]), capture_output=True, cwd=ROOT
    )
    assert done.stderr.count(b"DOWNLOAD_FAIL_ON_DATALOSS") == 1
    assert b"deprecated" not in done.stderr


@pytest.mark.slow
def test_settings(server, origin, tls_origin, proxy, authority):
    plain, tls = {"url": origin.url()}, {"url": tls_origin.url()}
    remote, verify = {"MHS_SERVER": server.address}, {"DOWNLOAD_VERIFY_CERTIFICATES": True}
    refusals = [
        ({"DOWNLOAD_BIND_ADDRESS": "127.0.0.2"}, plain, "DOWNLOAD_BIND_ADDRESS"),
        ({"DOWNLOAD_TLS_MIN_VERSION": "TLSv1.3"}, plain, "DOWNLOAD_TLS_MIN_VERSION"),
        ({}, plain | {"meta": {"bindaddress": ("127.0.0.2", 0)}}, "bindaddress"),
        (remote, plain | {"meta": {"proxy": proxy.url("")}}, "allow_proxy"),
        (remote, tls, "allow_insecure"),
        (verify, tls, "certificate"),
    ]
    limited = {"MHS_SETTINGS": {"ca_file": authority.ca_file, "per_host_rate": 6}}
    *refused, queued = crawl(
        *((ON_MHS | settings, [request]) for settings, request, _ in refusals),
        (ON_MHS | verify | limited | {"DOWNLOAD_TIMEOUT": 1}, [tls, plain] * 5),
    )
    for [outcome], (*_, words) in zip(refused, refusals, strict=True):
        assert words in outcome["message"]
    assert [outcome.get("body") for outcome in queued] == [b"ok"] * 10
    times = [exchange.time for exchange in origin.requests + tls_origin.requests]
    assert len(times) == 10 and max(times) - min(times) > 0.9  # one limit for both schemes
