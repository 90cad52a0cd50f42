"""The links and anchors of a Markdown file, as GitHub shows it.

The file is turned into a skeleton of HTML: only its links, images, headings and raw HTML, each on
the line that it has in the file. So `links.py` finds the links of both kinds, with their lines.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from html import escape

from markdown_it import MarkdownIt, rules_inline
from markdown_it.common.utils import unescapeAll
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from mhs.content.base_url import BaseURL
from mhs.content.links import PageLinks, tree_links
from mhs.content.media import parse_html

_Rule = Callable[[StateInline, bool], bool]

# It starts with a key or a comment, which tells it from text between two horizontal rules.
_FRONT_MATTER = re.compile(
    r"""(---|\+\+\+)[ \t]*\n(?=(?:[ \t]*(?:#.*)?\n)*["']?[\w. -]{1,100}["']?[ \t]?[:=])"""
    r"(?:.*\n)*?(?:\1|\.\.\.)[ \t]*$",
    re.MULTILINE,
)
# CommonMark would take "[^1]: word" for a link's definition.
_FOOTNOTE_START = re.compile(r"^( {0,3})\[\^[^\]\s]+\]:", re.MULTILINE)
# GitHub shows these as text, or drops them. In a browser they would hide or move what follows.
_INERT_TAG = re.compile(
    r"<(?=/?(?:title|textarea|style|xmp|iframe|noembed|noframes|script|plaintext"
    r"|base|template|select|frameset)[\s/>])",
    re.IGNORECASE,
)
_BARE_SCHEME = re.compile(r"(?<![A-Za-z0-9])https?\Z")
_BARE_REST = re.compile(r"://[\w\[][^\s<`]*")
_TRAILING = "?!.,:;*_~'\"]>"
_may_have_links = re.compile(r"[\[<]|://").search
_IN_A_SLUG = ("L", "M", "Nd", "Nl", "Pc")  # Unicode's categories


def markdown_links(text: str, url: str) -> PageLinks:
    page = parse_html(
        _skeleton(text).encode(errors="replace"), "text/html; charset=utf-8", positions=True
    )
    slugs = _slugs(heading.text for heading in page.select("h1, h2, h3, h4, h5, h6"))
    found = tree_links(page, BaseURL(url), anchors=True, lines=True)
    return found._replace(anchors=found.anchors.union(slugs))


def _slugs(headings: Iterable[str]) -> set[str]:
    """GitHub's anchors. A repeated one gets the first number that is free."""
    slugs: set[str] = set()
    repeats: Counter[str] = Counter()
    for heading in headings:
        slug = plain = "".join(filter(_is_kept, heading.lower())).replace(" ", "-")
        while slug in slugs:
            repeats[plain] += 1
            slug = f"{plain}-{repeats[plain]}"
        slugs.add(slug)
    return slugs


@cache
def _is_kept(character: str) -> bool:
    return character in " -\u200d" or unicodedata.category(character).startswith(_IN_A_SLUG)


def _skeleton(text: str) -> str:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if front := _FRONT_MATTER.match(text):
        text = "\n" * front[0].count("\n") + text[front.end() :]
    pieces, reached = [], 0
    for line, html in _pieces(_FOOTNOTE_START.sub(r"\1Note:", text)):
        if line > reached:
            # This is a comment, so no heading's text gets the line ends. It has no "-->",
            # which would end a comment that the file has left open.
            pieces.append("<!" + "\n" * (line - reached) + ">")
            reached = line
        pieces.append(html)
        reached += html.count("\n")
    return "".join(pieces)


def _pieces(text: str) -> Iterator[tuple[int, str]]:
    """Each piece of the skeleton, after its line from 0."""
    parser = _parser()
    definitions: dict[str, object] = {}
    line, in_heading = 0, False
    for block in parser.parse(text, definitions):
        line = block.map[0] if block.map else line
        if block.type == "html_block":
            yield line, _INERT_TAG.sub("&lt;", block.content)
        elif block.type in ("heading_open", "heading_close"):
            in_heading = block.type == "heading_open"
            yield line, f"<{block.tag}>" if in_heading else f"</{block.tag}>"
        elif block.type == "inline" and (in_heading or _may_have_links(block.content)):
            own_line, counted = line, 0
            for token in parser.inline.parse(block.content, parser, definitions, []):
                if start := token.meta.get("start"):
                    own_line += block.content.count("\n", counted, start)
                    counted = start
                if html := _html_of(token, in_heading):
                    yield own_line, html


def _html_of(token: Token, in_heading: bool) -> str:
    if token.type == "link_open":
        return f'<a href="{escape(str(token.attrs["href"]))}"></a>'
    if token.type == "image":
        return f'<img src="{escape(str(token.attrs["src"]))}">'
    if token.type == "html_inline":
        return _INERT_TAG.sub("&lt;", token.content)
    return escape(token.content) if in_heading else ""


class _Parser(MarkdownIt):
    """It leaves a link's address as it was typed."""

    def normalizeLink(self, url: str) -> str:
        return url

    def validateLink(self, url: str) -> bool:
        return True


@cache
def _parser() -> MarkdownIt:
    # Most of the time goes to inline markup, so `_pieces` parses only what may matter.
    parser = _Parser("commonmark", {"maxNesting": 40}).enable(["table", "strikethrough"])
    parser.disable(["inline", "text_join"])
    for name in "link", "image", "autolink", "html_inline":
        parser.inline.ruler.at(name, _noting_start(getattr(rules_inline, name)))
    parser.inline.ruler.push("bare_url", _noting_start(_bare_url))
    return parser


def _noting_start(rule: _Rule) -> _Rule:
    """markdown-it knows only the lines of blocks. This gives a token its place in the block."""

    def noting(state: StateInline, silent: bool) -> bool:
        start, first = state.pos, len(state.tokens)
        if not rule(state, silent):
            return False
        for token in state.tokens[first : first + 2]:  # the text before it may come first
            if token.type != "text":
                token.meta["start"] = start
                break
        return True

    return noting


def _bare_url(state: StateInline, silent: bool) -> bool:
    """A URL in running text, which GitHub makes a link. The rule is tried at its colon."""
    scheme = state.src[state.pos] == ":" and _BARE_SCHEME.search(state.pending[-6:])
    if silent or state.linkLevel or not scheme:
        return False
    if not (rest := _BARE_REST.match(state.src, state.pos, state.posMax)):
        return False
    address = rest[0].rstrip(_TRAILING)
    unopened = address.count(")") - address.count("(")
    while unopened > 0 and address.endswith(")"):
        address, unopened = address[:-1].rstrip(_TRAILING), unopened - 1
    state.push("link_open", "a", 0).attrs["href"] = scheme[0] + unescapeAll(address)
    state.pending = address  # for a heading's text
    state.pos += len(address)
    return True
