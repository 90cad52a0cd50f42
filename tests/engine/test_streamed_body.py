"""A request body that a frontend writes in pieces. tests/client/test_uploads.py has more."""

import hashlib

import pytest

from mhs.engine.rules.base import Answer, HopRule, Parked
from mhs.http.streamed_body import WINDOW
from mhs.request import Request
from tests.support.routes import content

SIZE = 3 * WINDOW + 17
DATA = content(SIZE)


def put(rig, url, data=DATA, length=SIZE, **options):
    """Write `data` as fast as there is room. Gives the job and its body."""
    channel, at = rig.channel(), 0

    def write():
        nonlocal at
        piece = data[at : at + body.room]
        at += len(piece)
        body.write(piece)
        assert rig.engine.account.pinned_bytes < 2 * WINDOW
        if at == len(data):
            body.end()

    body = channel.upload(length, write)
    return channel.fetch(Request(url, method="PUT", **options), rig.keep, url, upload=body), body


def add_rule(rig, rule):
    rules_for = rig.engine.rule_book.rules_for
    rig.engine.rule_book.rules_for = lambda *arguments: [rule, *rules_for(*arguments)]


@pytest.mark.parametrize("data", [DATA, b"x", b""], ids=len)
@pytest.mark.parametrize("has_length", [True, False])
def test_a_body_passes_in_bounded_memory(make_engine, origin, data, has_length):
    rig = make_engine()
    job, body = put(rig, origin.url(), data, len(data) if has_length else None)
    assert rig.wait_for(job).ok
    (seen,) = origin.requests
    assert (seen.method, seen.body) == ("PUT", data)
    assert seen.headers.get("content-length") == (str(len(data)) if has_length else None)
    assert body.closed
    assert rig.engine.account.pinned_bytes == 0


@pytest.mark.parametrize(("error", "words"), [(1, "ended after"), (-1, "longer than")])
def test_a_wrong_length_never_looks_whole(make_engine, origin, error, words):
    rig = make_engine()
    result = rig.wait_for(put(rig, origin.url(), length=len(DATA) + error)[0])
    assert result.error == "upload"
    assert words in result.message
    rig.run_until(lambda: not origin.open_connections)
    assert not origin.requests


def test_a_body_serves_one_request(make_engine, origin):
    rig = make_engine()
    job, body = put(rig, origin.url())
    second = rig.channel().fetch(origin.url(), rig.keep, "second", upload=body)
    assert rig.wait_for(second).error == "bad_request"
    assert rig.wait_for(job).ok


def test_a_rule_sees_a_body_go_out(make_engine, origin):
    rig, pieces = make_engine(), []

    class Watching(HopRule):
        def before(self, hop, control):
            hop.request.body.watch(pieces.append)

    add_rule(rig, Watching())
    assert rig.wait_for(put(rig, origin.url())[0]).ok
    assert b"".join(pieces) == origin.requests[0].body == DATA


@pytest.mark.parametrize("is_whole", [True, False])
def test_a_rule_reads_a_body_without_a_transfer(make_engine, origin, is_whole):
    rig, digest = make_engine(), hashlib.sha256()

    class Draining(HopRule):
        def before(self, hop, control):
            def answer():
                return Answer(b"HTTP/1.1 200 OK\r\n\r\n", digest.digest())

            hop.request.body.watch(digest.update)
            hop.request.body.drain(lambda: control.resume(answer))
            return Parked(lambda: None, "its body")

    add_rule(rig, Draining())
    result = rig.wait_for(put(rig, origin.url(), DATA if is_whole else DATA[:-1])[0])
    assert result.error == (None if is_whole else "upload")
    assert result.body == (hashlib.sha256(DATA).digest() if is_whole else b"")
    assert origin.connections == 0
