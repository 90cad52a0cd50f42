import pytest
from hypothesis import given
from hypothesis import strategies as st

from mhs import Headers, Result, frames
from mhs.result import Facts
from mhs.text import one_line, redact


def result(body, content_type="", error=None, message=""):
    head = f"HTTP/1.1 200 OK\r\nContent-Type: {content_type}\r\n\r\n".encode()
    return Result(
        "u", 200, error, message, head, body, Facts(len(body), 1, 0, 1, 2, 3, 4, b"http://h/")
    )


@pytest.mark.parametrize(
    ("content_type", "body", "text"),
    [
        ("", "é".encode(), "é"),
        ('text/html; Charset="Shift_JIS"', "日本".encode("shift_jis"), "日本"),
        ("text/plain; charset=iso-8859-1", b"\x80\xe9", "€é"),
        ("text/plain; charset=iso-8859-1", "é".encode("utf-8-sig"), "é"),
        ("", "é".encode("utf-16"), "é"),
        ("text/html", b"<meta charset=koi8-r>\xc1", "<meta charset=koi8-r>а"),
        ("application/json", '"é <meta charset=koi8-r>"'.encode(), '"é <meta charset=koi8-r>"'),
        ("text/html; charset=gb2312", "镕".encode("gbk"), "镕"),
        ("text/plain; charset=nonsense", b"a\xff", "a\ufffd"),
        ("text/html; charset=hex", b"61", "61"),
        ("text/html; charset=unicode_escape", b"\\n", "\\n"),
    ],
)
def test_text(content_type, body, text):
    assert result(body, content_type).text == text


def test_headers_keep_repeats_apart_on_request():
    headers = Headers(b"HTTP/1.1 200 OK: fine\r\nA: 1\r\na:2\r\nB: \xe9\r\n\r\n")
    assert dict(headers) == {"a": "1, 2", "b": "é"}
    assert headers.get_all("A") == ["1", "2"] and headers.get("c") is None


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("http://ada:pw@h/a@b", "http://ada:***@h/a@b"),
        ("http://ada:p@w@h/", "http://ada:***@h/"),
        ("http://ada:p/w@h/", "http://ada:***@h/"),
        ("https://token@h/", "https://***@h/"),
        ('"http://ada:pw@h/"', '"http://ada:***@h/"'),
        ("http://me@x.test:p/w@h/", "http://me@x.test:***@h/"),
        ("http//ada:pw@h/", "http//ada:***@h/"),
        ("http://[::1]:80/a@b", "http://[::1]:80/a@b"),
        ("mailto:ada@example.org", "mailto:ada@example.org"),
        ("MAILTO:ada@h?subject=Re:x&cc=bob@h", "MAILTO:ada@h?subject=Re:x&cc=bob@h"),
        ("xmpp:ada@h", "xmpp:ada@h"),
        ("javascript:write('ada@h')", "javascript:write('ada@h')"),
        ("example.org/@ada", "example.org/@ada"),
        ("/img/logo@2x.png", "/img/logo@2x.png"),
        ("sip:ada:pw@h", "sip:***@h"),
        ("mailto://ada:pw@h", "mailto://ada:***@h"),
        ("//token@h/", "***@h/"),
        ("token@h/", "***@h/"),
        ("ada:p/w@h/", "ada:***@h/"),
        ("ada:pw@h/", "ada:***@h/"),
        ("http://h:80/@ada?to=a@b", "http://h:80/@ada?to=a@b"),
    ],
)
def test_redact(url, shown):
    assert redact(url) == shown


@given(st.text(st.characters()))
def test_one_line(text):
    assert len(one_line(text).encode().decode().splitlines()) <= 1


@given(
    st.lists(st.tuples(st.binary(max_size=20), st.sampled_from([1, 900]), st.text(max_size=9))),
    st.integers(1, 30_000),
)
def test_frames_come_back_however_they_are_cut(pages, step):
    sent = [result(b * n, "", "reset" if why else None, one_line(why)) for b, n, why in pages[:5]]
    parts = []
    for page in sent:
        frames.write_result(parts.append, b"1", page)
    data, reader, read = b"".join(parts), frames.FrameReader(), []
    for start in range(0, len(data), step):
        piece = data[start : start + step]
        reader.space()[: len(piece)] = piece
        read += [frames.read_result("u", *frame) for frame in reader.take(len(piece))]

    def facts(page):
        return page.body, page.error, page.message, page.headers, page.timings, page.final_url

    assert list(map(facts, read)) == list(map(facts, sent))
