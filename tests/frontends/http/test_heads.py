"""A whole URL as the request's target, and the Date of a reply."""

import time
from email.utils import parsedate_to_datetime

import pytest

from mhs_frontends.http.reply import Refusal, unasked_reply
from tests.frontends.http.caller import answer_from


@pytest.mark.parametrize(
    ("target", "host", "status"),
    [
        ("http://localhost/healthz", "localhost", 200),
        ("HTTPS://LocalHost:1/healthz?a=/b", "localhost", 200),
        ("http://[::1]:2002", "localhost", 200),
        ("http://localhost?a=/b", "localhost", 200),
        ("http://localhost/healthz", "other.test", 200),
        ("http://other.test/healthz", "localhost", 403),
        ("http://localhost/nothing", "localhost", 404),
        ("http:///healthz", "localhost", 400),
        ("http://ada@localhost/healthz", "localhost", 400),
        ("ftp://localhost/healthz", "localhost", 404),
        ("//localhost/healthz", "localhost", 404),
    ],
)
def test_the_authority_of_a_target_overrules_host(api, target, host, status):
    with api.raw(f"GET {target} HTTP/1.1\r\nHost: {host}\r\n\r\n".encode()) as sock:
        assert answer_from(sock).status == status


@pytest.mark.parametrize(("page", "status"), [("localhost", 200), ("other.test", 403)])
def test_origin_is_compared_with_the_authority_of_a_target(api, page, status):
    headers = {"Host": "other.test", "Origin": f"http://{page}"}
    assert api.ask("http://localhost/v1/fetch", {"urls": []}, headers).status == status


@pytest.mark.parametrize("asked", [["/healthz"], ["/nothing"], ["/v1/fetch", {"urls": []}]])
def test_a_reply_has_the_date(api, asked):
    before = int(time.time())
    date = api.ask(*asked).headers["Date"]
    assert date.endswith(" GMT")
    assert before <= parsedate_to_datetime(date).timestamp() <= time.time()


def test_the_refusal_of_a_connection_has_a_date():
    assert b"\r\nDate: " in unasked_reply(Refusal(403, "no"))
