import json
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mhs import Request, RequestError
from mhs.request import (
    OPTION_NAMES,
    Options,
    header_pairs,
    options_to_json,
    request_from_json,
    with_defaults,
)

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=5,
)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"timeout": -1}, "timeout"),
        ({"timeout": float("nan")}, "timeout"),
        ({"deadline": True}, "deadline"),
        ({"max_body": 1.5}, "max_body"),
        ({"cookies": "no"}, "cookies"),
        ({"method": "GET / HTTP/1.1"}, "method"),
        ({"method": "connect"}, "method"),
        ({"method": "HEAD", "body": "x"}, "HEAD"),
        ({"headers": "A: b"}, "headers"),
        ({"headers": {"A\nB": "c"}}, "name"),
        ({"headers": {"A": "b\rc"}}, "CR, LF"),
        ({"headers": {"Content-Length": "1"}}, "Content-Length"),
        ({"user_agent": "a\nb"}, "CR, LF"),
        ({"auth": "a:b"}, "pair"),
        ({"body": {"a": 1}}, "body"),
    ],
)
def test_a_bad_option_is_named(options, cause):
    with pytest.raises(RequestError, match=cause):
        Request("http://127.0.0.1/", **options)


def test_a_request_survives_json_and_pickle():
    request = Request("u", body=b"\xff\0", headers=[("A", "1"), ("A", "2")], auth=("a", "b"))
    wire = json.dumps({"url": "u", **options_to_json(request)})
    assert request_from_json(json.loads(wire)) == request == pickle.loads(pickle.dumps(request))


def test_repr_shows_no_secret():
    assert "sesame" not in repr(Request("http://a:sesame@h/", auth=("a", "sesame")))


@given(
    st.dictionaries(st.sampled_from([*OPTION_NAMES, "url", "body_base64", "x"]), JSON, max_size=3)
)
def test_any_json_is_a_request_or_a_request_error(fields):
    try:
        request = request_from_json({"url": "u"} | fields)
    except RequestError as error:
        assert str(error)
    else:
        assert request_from_json({"url": request.url, **options_to_json(request)}) == request


def test_headers_merge_by_name_and_the_request_wins():
    defaults = Options(headers={"X-Key": "k", "User-Agent": "call"})
    merged = with_defaults(Request("u", headers={}, user_agent="own"), defaults)
    assert header_pairs(merged) == [("X-Key", "k"), ("User-Agent", "own")]
