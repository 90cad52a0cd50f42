"""Properties of the JSON that is read and written."""

import contextlib
import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from mhs import RequestError, Result
from mhs.request import OPTION_NAMES
from mhs.result import Facts
from mhs_frontends.http import orders, results
from mhs_frontends.http.reply import Refusal
from tests.frontends.http.caller import bytes_of
from tests.support.steps import run_steps

# No text here can be a URL with a host, so nothing is ever fetched.
TEXT = st.text('"\\,[{@%é\0\n \ud800', max_size=4).map("x:".__add__) | st.just("")
NAMES = st.sampled_from([*OPTION_NAMES, "url", "id", "first", "hedge", "progress", "body_base64"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES | TEXT, inner, max_size=3),
    max_leaves=6,
)
ENTRIES = VALUES | st.dictionaries(NAMES, VALUES, max_size=2).map({"url": "x:"}.__or__)
CHARSETS = ["utf-8", "iso-8859-1", "shift_jis", "iso-2022-jp", "gb18030", "utf-16le", "nonsense"]


@given(st.lists(ENTRIES, max_size=4))
def test_any_entry_gets_exactly_one_result(api, entries):
    assert all(result["error"] and result["message"] for result in api.fetch(*entries))


def _read_order(body):
    """The order, and the memory that was reserved for it."""
    sizes = []
    steps = orders.read_order(bytearray(body), lambda size: not sizes.append(size), race=False)
    return run_steps(steps).value, sizes[-1]


@given(st.binary() | VALUES.map(lambda v: json.dumps({"urls": [], "headers": v}).encode()))
def test_any_body_is_an_order_or_a_request_error(body):
    with contextlib.suppress(RequestError):
        order, size = _read_order(body)
        assert order.entries == [] and size >= len(body)


def test_only_values_outside_strings_are_counted():
    table = {"url": "x:", "body": '\\",[{' * orders.MOST_VALUES + "\\"}
    body = json.dumps({"urls": [table]}).encode()
    assert _read_order(body)[1] < len(body) + 1000
    with pytest.raises(Refusal):
        _read_order(json.dumps({"urls": [table, *[0] * orders.MOST_VALUES]}).encode())


@given(
    st.text() | st.binary(),
    st.sampled_from(CHARSETS),
    st.integers(1, 9),
    st.booleans(),
    st.binary(),
)
@example(b"\xef\xbb\xbfa", "utf-8", 1, False, b"")
@example(b"\xef\xbb\xbf", "utf-8", 1, False, b"")
@example(b"a\0", "utf-16", 1, False, b"")
def test_a_line_is_the_same_whole_and_in_pieces(page, charset, step, base64, junk):
    codec = charset.replace("nonsense", "utf-8")
    body = page if isinstance(page, bytes) else page.encode(codec, "replace")
    head = b"HTTP/1.1 200 OK\r\nContent-Type: text/plain; charset=%b\r\nX: " % charset.encode()
    result = Result('"\n', 200, None, "\ud800", head + junk, b"", Facts(1, 1, 0, 0, 0, 0, 0, b"-"))
    chunks = [body[at : at + step] for at in range(0, len(body), step)]
    line = results.whole_line('"index":0', result, body, base64)
    assert line == b"".join(results.line_in_pieces('"index":0', result, chunks, base64))
    assert line.isascii() and line.index(b"\n") == len(line) - 1
    sent = json.loads(line)
    if sent.get("charset", "").startswith("whatwg-"):  # these codecs don't encode
        assert sent["body"] == body.decode(sent["charset"])
    elif base64 or charset in ("utf-8", "iso-8859-1"):
        assert bytes_of(sent) == body or body[:2] == b"\xfe\xff"


def test_judging_a_large_body_gives_the_loop_turns():
    result = Result("x:", 200, None, "", b"", b"", Facts(1, 1, 0, 0, 0, 0, 0, b"-"))
    pieces = list(results.line_in_pieces('"index":0', result, [b"x" * (4 << 20)], False))
    assert pieces[:4] == [b""] * 4
    assert max(map(len, pieces)) <= 1 << 16
