"""Each body's text and codec name: from a result, from `charset_of`, and as a line of JSON."""

import base64
import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mhs import Result
from mhs.content import strict
from mhs.content.charset import WINDOW
from mhs.result import Facts, charset_of
from mhs_frontends.http import results

HTML = "text/html"
RUSSIAN = "Сегодня утром в городе выпал первый снег, и дети вышли играть во двор."
JAPANESE = "今朝は町に初雪が降ったので、子供たちは庭で遊んでいます。"
CHINESE = "今天早上城里下了第一场雪，孩子们都到院子里去玩了。"
SCRIPT = f"<script>{'x' * 1100}</script>"
LONG_SCRIPT = f"<script>{'x' * 3 * strict.PIECE}</script>"
PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\x81\x8d\xff"


def result(content_type, body):
    head = f"HTTP/1.1 200 OK\r\nContent-Type: {content_type}\r\n\r\n".encode()
    return Result("x:", 200, None, "", head, body, Facts())


def line(content_type, body, step=None):
    """The HTTP frontend's line, which is the same whole and in pieces."""
    page = result(content_type, body)
    step = step or (1 if len(body) < 100 else 50_001)
    chunks = [body[at : at + step] for at in range(0, len(body), step)]
    whole = results.whole_line('"index":0', page, body, False)
    assert whole == b"".join(results.line_in_pieces('"index":0', page, chunks, False))
    return json.loads(whole)


def check(content_type, body, text, codec):
    assert result(content_type, body).text == text
    assert charset_of({"content-type": content_type}, body) == codec
    sent = line(content_type, body)
    assert (sent["charset"], sent["body"]) == (codec, text)


LABELLED = [
    ("utf8", "C3A9", "é", "utf-8"),
    ("unicode-1-1-utf-8", "C3A9", "é", "utf-8"),
    ("utf-16be", "00E9", "é", "utf-16-be"),
    ("ucs-2", "E900", "é", "utf-16-le"),
    ("us-ascii", "80E9", "€é", "cp1252"),
    ("iso_8859-1:1987", "80E9", "€é", "cp1252"),
    ("latin1", "E981", "é\x81", "whatwg-windows-1252"),
    ("l2", "B1", "ą", "iso8859-2"),
    ("iso-8859-8-i", "E0", "א", "iso8859-8"),
    ("iso-8859-9", "F0", "ğ", "iso8859-9"),
    ("iso-8859-9", "80F0", "€ğ", "cp1254"),
    ("x-cp1251", "DF", "Я", "cp1251"),
    ("866", "9F", "Я", "cp866"),
    ("koi8-u", "A4", "є", "koi8-u"),
    ("koi8-u", "AE", "ў", "whatwg-koi8-u"),
    ("x-mac-cyrillic", "9F", "Я", "mac-cyrillic"),
    ("mac", "8E", "é", "mac-roman"),
    ("windows-874", "E4B7C2", "ไทย", "cp874"),
    ("tis-620", "E4B7C2", "ไทย", "tis-620"),
    ("gb2312", "E946", "镕", "gb18030"),
    ("x-gbk", "80D6D0", "€中", "whatwg-gbk"),
    ("gb18030", "9439FC36", "😀", "gb18030"),
    ("big5", "A4A4", "中", "big5"),
    ("big5", "A3E1A4A4", "€中", "whatwg-big5"),
    ("euc-jp", "C6FCCBDCB8EC", "日本語", "euc_jp"),
    ("euc-jp", "ADA1C6FCCBDCB8EC", "①日本語", "whatwg-euc-jp"),
    ("iso-2022-jp", "1B2442467C1B2842", "日", "iso2022_jp"),
    ("iso-2022-jp", "1B24422D21467C1B284261", "①日a", "whatwg-iso-2022-jp"),
    ("x-sjis", "874093FA", "①日", "cp932"),
    ("ks_c_5601-1989", "8C63C7D1", "똠한", "cp949"),
    ("x-user-defined", "6180", "a\uf780", "whatwg-x-user-defined"),
    # Only Python knows these.
    ("cp437", "82", "é", "cp437"),
    ("latin-1", "80", "€", "cp1252"),
    ("utf-32", "0000FEFF000000E9", "é", "utf-32"),
    # These are no charsets.
    ("whatwg-gbk", "C3A9", "é", "utf-8"),
    ("utf-7", "2B41", "+A", "utf-8"),
]
NOT_PYTHONS = [row for row in LABELLED if row[-1].startswith("whatwg-")]


@pytest.mark.parametrize(("label", "data", "text", "codec"), LABELLED)
def test_labels(label, data, text, codec):
    check(f'text/plain; Charset="{label.upper()}"', bytes.fromhex(data), text, codec)


@pytest.mark.parametrize(
    ("content_type", "text", "codec"),
    [
        (HTML, f'{SCRIPT}<meta charset="windows-1251">Я', "cp1251"),
        (HTML, f"<!--{'x' * 9000}--><META CHARSET=KOI8-R>Я", "koi8-r"),
        (HTML, '<meta http-equiv=content-type content="text/html; charset=l2">ą', "iso8859-2"),
        (HTML, "<!-- <meta charset=l2> --><meta charset=koi8-r>Я", "koi8-r"),
        (HTML, "<meta charset=nonsense><meta charset=koi8-r>Я", "koi8-r"),
        (HTML, "<meta charset=latin1>Ã©", "cp1252"),
        (HTML, "<meta charset=utf-16>é", "utf-8"),
        (HTML, '<script charset="koi8-r"></script>é', "utf-8"),
        ("", "<meta charset=koi8-r>Я", "koi8-r"),
        (f"{HTML}; charset=cp1251", "<meta charset=koi8-r>Я", "cp1251"),
        (f"{HTML}; charset=nonsense", "<meta charset=koi8-r>Я", "koi8-r"),
        ("text/xml", '<?xml version="1.0" encoding="KOI8-R"?><a>Я</a>', "koi8-r"),
        ("image/svg+xml", "\n<?xml version='1.0' encoding='windows-874'?><a>ไทย</a>", "cp874"),
        ("text/xml", '<?xml version="1.0" encoding="utf-16"?><a>é</a>', "utf-8"),
        ("text/xml; charset=cp1251", '<?xml version="1.0" encoding="l2"?><a>Я</a>', "cp1251"),
        ("application/rss+xml", "<a><![CDATA[><meta charset=koi8-r>é]]></a>", "utf-8"),
        ("application/xhtml+xml", '<?xml encoding="l2"?><meta charset="koi8-r"/>ą', "iso8859-2"),
        ("application/xhtml+xml", '<meta charset="koi8-r"/>Я', "koi8-r"),
        (HTML, '<?xml encoding="l2"?><meta charset="koi8-r"/>Я', "koi8-r"),
        (HTML, '<?xml encoding="l2"?>ą', "iso8859-2"),
        ("application/json", '"é <meta charset=koi8-r>"', "utf-8"),
        ("text/plain", "<meta charset=koi8-r>é", "utf-8"),
    ],
    ids=lambda value: value[-40:],
)
def test_declarations(content_type, text, codec):
    check(content_type, text.encode(codec), text, codec)


@pytest.mark.parametrize(
    ("written", "codec"),
    [("utf-8", "utf-8-sig"), ("utf-16-le", "utf-16"), ("utf-16-be", "utf-16")],
)
def test_a_byte_order_mark_overrules_every_label(written, codec):
    text = "<meta charset=koi8-r>é😀"
    check(f"{HTML}; charset=latin1", f"\ufeff{text}".encode(written), text, codec)


@pytest.mark.parametrize("before", ["<p>", "<p> ", LONG_SCRIPT], ids=["even", "odd", "late"])
@pytest.mark.parametrize("times", [1, 1000])
@pytest.mark.parametrize(
    ("words", "codec"),
    [(RUSSIAN, "cp1251"), (JAPANESE, "cp932"), (JAPANESE, "euc_jp"), (CHINESE, "gb18030")],
    ids=["cp1251", "shift_jis", "euc-jp", "gbk"],
)
def test_a_page_that_names_no_charset_is_guessed(before, times, words, codec):
    text = before + f"{words}</p>\n<p>" * times
    check(HTML, text.encode(codec), text, codec)


@pytest.mark.parametrize("content_type", [HTML, "", "text/plain", "text/xml", "application/json"])
@pytest.mark.parametrize("place", [0, 1022, 1023, WINDOW - 1, strict.PIECE - 1, 200_000])
def test_utf8_that_declares_nothing_stays_utf8(content_type, place):
    for rest in "", "é", "日" * WINDOW, "é" + "😀" * WINDOW:
        text = "x" * place + rest
        check(content_type, text.encode(), text, "utf-8")


@pytest.mark.parametrize("size", range(8))
def test_any_start_of_utf8_is_utf8(size):
    assert charset_of({"content-type": HTML}, "a日😀".encode()[:size]) == "utf-8"


@pytest.mark.parametrize(
    ("content_type", "body"),
    [
        ("image/png", PNG),
        ("image/png; charset=iso-8859-1", PNG),
        ("text/plain; charset=x-user-defined", PNG),
        (HTML, PNG),
        ("", PNG),
        ("", bytes(range(256))),
        ("application/octet-stream", b"caf\xe9 noir"),
        ("application/json", b'"caf\xe9"'),
        (HTML, b"<meta charset=utf-8>caf\xe9 noir"),
        (f"{HTML}; charset=euc-jp", b"\xad\xa1\xff\xff\xff\xff\xff abc"),
        (f"{HTML}; charset=euc-jp", b"\xc6\xfc\xc6"),
        (f"{HTML}; charset=windows-874", b"\xff"),
        (f"{HTML}; charset=iso-2022-kr", b"abc"),  # browsers refuse to read it
    ],
)
def test_what_is_not_text_keeps_its_bytes(content_type, body):
    assert base64.b64decode(line(content_type, body)["body_base64"]) == body


@pytest.mark.parametrize(("label", "data", "text", "codec"), NOT_PYTHONS)
def test_a_large_body_is_decoded_in_turns(label, data, text, codec):
    body = bytes.fromhex(data) * 300_000
    page = result(f"text/plain; charset={label}", body)
    pieces = list(results.line_in_pieces('"index":0', page, [body], False))
    sent = json.loads(b"".join(pieces))
    assert (sent["charset"], sent["body"]) == (codec, text * 300_000)
    assert pieces.count(b"") >= len(body) // strict.PIECE - 1


def test_one_late_character_decides_the_codecs_name():
    body = b"\xc6\xfc" * 100_000 + b"\xad\xa1"
    check("text/plain; charset=euc-jp", body, "日" * 100_000 + "①", "whatwg-euc-jp")


@given(
    st.sampled_from(NOT_PYTHONS),
    st.binary(max_size=6),
    st.integers(1, 9),
)
def test_where_a_body_is_cut_changes_nothing(row, junk, step):
    label, data, *_ = row
    content_type, body = f"text/plain; charset={label}", bytes.fromhex(data) * 2 + junk
    sent = line(content_type, body, step)
    if "body" in sent:
        assert sent["body"] == result(content_type, body).text == body.decode(sent["charset"])


def test_only_the_start_of_a_page_is_parsed():
    for before in "<b>" * 300, " " * WINDOW:
        assert charset_of({}, f"{before}<meta charset=koi8-r>".encode()) == "utf-8"


def test_plain_utf8_needs_no_import_of_turbohtml():
    program = """
import sys
from mhs.result import charset_of
for kind in "text/html; charset=UTF-8", "text/html", "application/json":
    print(charset_of({"content-type": kind}, bytes([0xC3, 0xA9])))
print("turbohtml" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output.split() == ["utf-8", "utf-8", "utf-8", "False"]
