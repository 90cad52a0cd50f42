"""What runs in a bounded worker: one conversion."""

from typing import NamedTuple

from mhs.content.markdown import page_markdown, page_source

_LONGEST_TITLE = 200


class Converted(NamedTuple):
    title: str
    text: str
    is_whole: bool  # False if the text went on past the bound


def convert(body: bytes, content_type: str, url: str, raw: bool, characters: int) -> Converted:
    page = page_source(body, content_type) if raw else page_markdown(body, content_type, url)
    title, text = page.title, page.markdown
    return Converted(title[:_LONGEST_TITLE], text[:characters], len(text) <= characters)
