"""The text that a model gets."""

import pytest

pytest.importorskip("mcp")

from mhs.content.reading import FetchedBody, Wanted, read_part
from mhs.mcp.answers import page_answer
from mhs.mcp.pages import ReadPage

URL = "http://example.org/"
READING = read_part(FetchedBody(b"welcome", "text/plain", URL), Wanted())


def test_an_old_copy_is_said_to_be_old():
    assert "5 min old" in page_answer(ReadPage(URL, URL, 200, Wanted(), READING, 310), 99)
    assert "Note" not in page_answer(ReadPage(URL, URL, 200, Wanted(), READING, 5), 99)


def test_a_page_behind_a_login_is_continued_with_the_url_as_it_was_given():
    page = ReadPage("http://ada:secret@example.org/", URL, 200, Wanted(), READING)
    answer = page_answer(page, 3)
    assert answer.endswith("call fetch with the same url, start_index=3")
    assert "secret" not in answer
