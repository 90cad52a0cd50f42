"""The reader gives what json.loads gives, wherever its window cuts the text."""

import json
from unittest import mock

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from mhs_frontends import json_reader
from mhs_frontends.json_reader import BadJson, TooManyValues, read_json
from tests.support.steps import run_steps

TEXT = st.text('a"\\,]}[{:\n é€\U0001f600\ud83d\ude00', max_size=150)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**9), 10**9) | st.just(-1.5e-7) | TEXT,
    lambda inner: st.lists(inner, max_size=20) | st.dictionaries(TEXT, inner, max_size=5),
    max_leaves=40,
)


def _read(data):
    with mock.patch.object(json_reader, "WINDOW", 16):
        return run_steps(read_json(data, 10_000)).value


def _spelt(value, ascii, indent):
    return json.dumps(value, ensure_ascii=ascii, indent=indent).encode(errors="backslashreplace")


@given(VALUES, st.booleans(), st.sampled_from([None, 0, 70]))
@example(["a" * n + "\U0001f600" * 30 for n in range(13)], True, None)
def test_any_value_is_read_as_json_reads_it(value, ascii, indent):
    data = _spelt(value, ascii, indent)
    assert _read(data) == _read(b"\xef\xbb\xbf" + data) == json.loads(data)


@given(
    VALUES, st.integers(0), st.integers(0, 2), st.sampled_from([b"", *b', ] } " \\ \xff 1'.split()])
)
def test_damaged_text_is_refused_if_json_refuses_it(value, place, cut, put):
    data = _spelt(value, False, 1)
    place %= len(data)
    data = data[:place] + put + data[place + cut :]
    try:
        expected = json.loads(data.decode())
    except ValueError:
        with pytest.raises(BadJson):
            _read(data)
    else:
        assert _read(data) == expected


def test_an_error_far_into_the_text_has_its_place():
    with pytest.raises(BadJson, match=r"line 101, column 301\)"):
        _read(b"[" + b"1,\n" * 100 + b"22," * 100 + b"oops]")
    with pytest.raises(BadJson, match="not UTF-8 at byte 501"):
        _read(b'"' + b"x" * 500 + b'\xff"')
    with pytest.raises(BadJson, match="nested too deeply"):
        _read(b"[" * 9000)


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(["http://127.0.0.1/" + "x" * 60] * 50_000),
        json.dumps([{"url": "x" * 60, "retries": 1}] * 50_000),
        json.dumps({"body": "\n" * 2_000_000}),
        " " * 4_000_000 + "1",
    ],
    ids=["urls", "objects", "string", "space"],
)
def test_a_long_text_is_read_in_short_steps_that_count_its_memory(text):
    value, sizes = run_steps(read_json(text.encode(), 500_000))
    assert value == json.loads(text)
    assert len(sizes) > len(text) // 100_000
    assert sizes == sorted(sizes) and sizes[-1] >= len(text)


def test_too_many_values_are_refused_before_they_are_all_made():
    reading, sizes = read_json(b"[" + b"[]," * 1_000_000 + b"[]]", 1000), [0]
    with pytest.raises(TooManyValues):
        sizes.extend(reading)
    assert sizes[-1] < 1_000_000
