"""The parts without I/O, fed whole, byte by byte and in any pieces."""

import io
import json
import re
from itertools import pairwise
from types import SimpleNamespace
from urllib.parse import quote_plus, urlencode

from hypothesis import example, given
from hypothesis import strategies as st

from mhs.frontend import LimitSettings
from mhs.request import OPTION_NAMES
from mhs_frontends.line.commands import COMMANDS
from mhs_frontends.line.connection import LineConnection
from mhs_frontends.line.escape import escaped
from mhs_frontends.line.form import form_encoded
from tests.frontends.line.stream_client import read_frame
from tests.support.channel import ScriptedChannel

TERMINATORS = (b"-Ok-", b"-Error-")
LIMITS = LimitSettings(max_line=300, max_post=400, max_header=100)


class Transport:
    """Collects output. Timers without a delay run in `settle`; the others never do."""

    congested = closing = False
    authorised = True
    peer = "127.0.0.1"

    def __init__(self):
        self.channel = ScriptedChannel()
        self.output = b""
        self._due = []

    def authorise(self, token):
        return True

    def write(self, data):
        self.output += b"" if self.closing else data

    def write_from(self, chunks):
        self.write(b"".join(chunks))

    def set_reading(self, reading):
        pass

    def close(self):
        self.closing = True

    def call_later(self, delay, callback):
        self._due += [callback] * (delay == 0)
        return SimpleNamespace(cancel=lambda: None, pending=False)

    def spread(self, steps):
        self.channel.tidy(steps)

    def settle(self):
        while self._due and not self.closing:
            self._due.pop(0)()


def converse(pieces):
    """All that is written after the banner, and the requests that reach the engine."""
    transport = Transport()
    connection = LineConnection(transport, LIMITS, "-Ok-")
    transport.output = b""
    for piece in pieces:
        if not transport.closing:
            connection.data_received(piece)
            transport.settle()
    if not transport.closing:
        connection.eof_received()
        transport.settle()
    while transport.channel.running and not transport.closing:
        transport.channel.running[0].finish()
        transport.settle()
    assert transport.closing
    return transport.output, [transfer.request for transfer in transport.channel.started]


def in_pieces(data, cuts):
    places = sorted({0, len(data), *(cut % (len(data) + 1) for cut in cuts)})
    return [data[start:end] for start, end in pairwise(places)]


def byte_by_byte(data):
    return in_pieces(data, range(len(data)))


def however_cut(data, cuts):
    whole = converse([data])
    assert converse(byte_by_byte(data)) == whole
    assert converse(in_pieces(data, cuts)) == whole
    return whole


def soup(*words):
    """Bytes made of these words, with some noise."""
    word = st.sampled_from(words)
    return st.lists(st.one_of(word, word, word, st.binary(max_size=3)), max_size=30).map(b"".join)


CUTS = st.lists(st.integers(0, 20_000), max_size=5)
SPACING = (b"\n", b"\n", b"\r\n", b"\r", b" ", b"\t", b"\xef\xbb\xbf", b"\xff", b"x" * 149)
COMMAND_SOUP = soup(
    *(f"\n{name} ".encode() for name in COMMANDS if name != "stream"),
    *SPACING,
    *(b"\nget: u", b"\nget: u +\n", b"\nget: bad", b":", b"u", b" 5", b" +", b" +\n", b"a=b"),
    *(b"one", b"-Ok-", b"%", b"GET /", b" HTTP/1.1", b" " * 299),
)


@given(COMMAND_SOUP, CUTS)
@example(b"get: " + b"x" * 400 + b" +\r\r\nmore\n", [])
@example(b"get " + b"x" * 400 + b" HTTP/1.1\nmore\n", [])
def test_any_bytes_give_whole_replies_however_they_are_cut(data, cuts):
    output, _ = however_cut(data, cuts)
    assert output == b"" or output.splitlines()[-1] in TERMINATORS
    assert b"\r" not in output
    output.decode()


ONE_LINE = st.text(st.characters(codec="utf-8", exclude_characters="\r\n"), max_size=12)
NAMES = sorted(COMMANDS.keys() - {"bye", "stream", "raw"})
ARGUMENT = st.one_of(st.sampled_from(["", "u", "bad", "u 5", "one", "x" * 500]), ONE_LINE)
FIELD = st.one_of(st.sampled_from(["a=b", "bye", "a=" + "x" * 250, "x" * 500]), ONE_LINE)
SIMPLE = st.builds("{}: {}".format, st.sampled_from([*NAMES, "nonsense"]), ARGUMENT)
FORM = st.builds(
    lambda argument, fields: " +\n".join([f"get: {argument}", *(f"{field}." for field in fields)]),
    ARGUMENT,
    st.lists(FIELD, min_size=1, max_size=4),
)


@given(
    st.lists(st.one_of(SIMPLE.filter(lambda text: not text.endswith(" +")), FORM), max_size=8),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
    CUTS,
)
def test_each_request_gets_exactly_one_reply(requests, line_end, cuts):
    script = "".join(f"{request}\n" for request in requests).replace("\n", line_end)
    output, _ = however_cut(script.encode(), cuts)
    replies = re.findall(rb"(.*?)^-(?:Ok|Error)-\n", output, re.M | re.S)
    assert len(replies) == len(requests)
    for request, data_lines in zip(requests, replies, strict=True):
        if request.startswith(("mode:", "get:", "authget:", "kill:")):
            assert data_lines == b""


SHORT = st.text(st.characters(codec="utf-8", exclude_characters="\r\n="), max_size=5)


@given(st.lists(st.tuples(SHORT, SHORT), min_size=1, max_size=3), CUTS)
def test_a_form_is_what_urlencode_makes(fields, cuts):
    fields = [*fields, ("last", "a=b+")]
    script = " +\n".join(["get: u", *(f"{name}={value}" for name, value in fields)])
    _, [request] = however_cut(script.encode(), cuts)
    assert request.body == urlencode(fields).encode()


@given(st.binary())
@example(bytes(range(256)) * 300)
def test_form_encoding_is_quote_plus(data):
    assert b"".join(form_encoded(data)) == quote_plus(data).encode()


@given(soup(*TERMINATORS, b"\n", b"\n", b"\r", b" ", b"-", b"-Ok", b"k-", b"-Err"), CUTS)
def test_show_adds_a_space_to_terminators_and_nothing_else(body, cuts):
    ended = body + b"\n" * (body != b"" and not body.endswith(b"\n"))
    lines = re.split(rb"([\r\n])", ended)
    expected = b"".join(b" " * (line.lstrip(b" ") in TERMINATORS) + line for line in lines)
    for pieces in [body], byte_by_byte(body), in_pieces(body, cuts):
        assert b"".join(escaped(pieces, TERMINATORS)) == expected


def stream_frames(data, cuts):
    output, _ = however_cut(b"stream\n" + data, cuts)
    file, frames = io.BytesIO(output), []
    assert file.read(14) == b"stream 1\n-Ok-\n"
    while file.tell() < len(output):
        frames.append(read_frame(file))
    return frames


SCALAR = st.one_of(
    st.sampled_from([None, True, 1, 2, "1", "u", "GET", "\ud800", "a\r\nb", 10**30]),
    st.floats(),
    st.text(max_size=4),
)
KEY = st.sampled_from(
    [*OPTION_NAMES, "url", "id", "first", "hedge", "progress", "body_base64", "cancel", "defaults"]
)
VALUE = st.recursive(
    SCALAR, lambda x: st.lists(x, max_size=3) | st.dictionaries(KEY, x, max_size=2), max_leaves=4
)
OBJECT = st.builds(
    dict.__or__,
    st.sampled_from([{}, {"url": "u"}, {"first": ["u"]}]),
    st.dictionaries(KEY, VALUE, max_size=2),
)


@given(st.lists(OBJECT, max_size=5), CUTS)
def test_each_object_in_a_stream_gets_exactly_one_result(objects, cuts):
    frames = stream_frames("".join(f"{json.dumps(x)}\n" for x in objects).encode(), cuts)
    requests = [x for x in objects if x.keys() not in ({"cancel"}, {"defaults"})]
    assert [frame.kind for frame in frames].count("result") == len(requests)


@given(
    soup(*SPACING, b"http://u/", b"{", b"}", b'"', b'{"id":', b'"url":"u"', b",", b"#", b"7"), CUTS
)
@example(b"#" + b"x" * 400 + b"\nu\n", [])
@example(b" " * 20 + b'{"url":"u","body":"' + b"x" * 350 + b'"}\n', [])
def test_any_bytes_in_a_stream_give_one_result_for_each_request(data, cuts):
    texts = [line.removeprefix(b"\xef\xbb\xbf").strip() for line in data.split(b"\n")]
    requests = [text for text in texts if text and not text.startswith(b"#")]
    assert [frame.kind for frame in stream_frames(data, cuts)] == ["result"] * len(requests)
