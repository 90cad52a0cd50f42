"""The text that a model gets."""

import pytest

pytest.importorskip("mcp")

from mhs.mcp.answers import page_answer
from mhs.mcp.pages import ConvertedPage
from mhs.mcp.worker import Converted


def test_a_page_behind_a_login_is_continued_with_the_url_as_it_was_given():
    content = Converted("", "welcome", True)
    page = ConvertedPage(
        "http://ada:secret@example.org/", "http://example.org/", 200, False, content
    )
    answer = page_answer(page, 0, 3)
    assert answer.endswith("call fetch with the same url, start_index=3")
    assert "secret" not in answer
