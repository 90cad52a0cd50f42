"""The URLs in CSS, found by the token rules of CSS Syntax Level 3. No I/O.

The last turbohtml for Python 3.10 misreads them, and no version sees those in image-set(). A whole
tokenizer in Python takes many times as long as parsing the page that holds the CSS. So one pattern
finds the few tokens that matter, and all other text stays as it is.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

_SPACE = " \t\r\n\f"
_ESCAPE = rf"\\(?:[0-9a-fA-F]{{1,6}}(?:\r\n|[{_SPACE}])?|\r\n|[\s\S]|\Z)"
_LETTERS = r"[^\0-,./:-@\[-^`{-\x7f]"  # of a name, with digits, "-", "_" and all beyond ASCII


def _text_without(characters: str) -> str:
    return rf"[^{characters}\\]*(?:{_ESCAPE}[^{characters}\\]*)*"


_STRINGS = [quote + _text_without(rf"{quote}\r\n\f") for quote in "\"'"]
# Plain text is passed over, up to the name or sign with which such a token may begin. A token that
# has begun always matches, even without its end, so no input takes more than linear time.
_next_token = re.compile(
    r"""(?:[^"'/\\@#()]*[\0-!$-&*-,.:-?\[\]^`{-\x7f])?(?:"""
    r"(?P<comment>/\*[\s\S]*?(?:\*/|\Z))"
    rf"|(?P<string>{'|'.join(_STRINGS)})[\"']?"
    rf"|(?P<name>[@#]?(?:{_LETTERS}+|(?!\\[\r\n\f]){_ESCAPE})+)(?P<call>\()?"
    r"|(?P<sign>[\s\S])|\Z)"
).match
_unquoted_url = re.compile(rf"[{_SPACE}]*(?![{_SPACE}\"'])({_text_without(')')})\)?").match
_is_bad_url = re.compile(r"""[\1- "'(\x7f]""").search
_may_have_urls = re.compile(r"url\(|image-set\(|@import|\\", re.IGNORECASE).search
_TAKING_URLS = ("url", "image-set", "-webkit-image-set")  # as strings
_ESCAPES = re.compile(_ESCAPE)
_TO_ESCAPE = re.compile(r"""[\0- "'()<\\\x7f]""")  # "<" could end a <style>


class CssUrl(NamedTuple):
    reference: str  # without its escapes
    start: int  # of its text in the CSS, inside any quotes
    end: int


def css_urls(css: str) -> Iterator[CssUrl]:
    """What url(), @import and image-set() refer to, in order."""
    if _may_have_urls(css):
        for start, end in _spans_of_urls(css):
            if reference := _unescaped(css[start:end]).strip(_SPACE):
                yield CssUrl(reference, start, end)


def rewrite_css(css: str, replace: Callable[[str], str | None]) -> str:
    """With each URL replaced by what the function gives for it. None leaves it as it is."""
    pieces: list[str] = []
    position = 0
    for reference, start, end in css_urls(css):
        if (url := replace(reference)) is not None:
            pieces += css[position:start], _TO_ESCAPE.sub(_escaped, url)
            position = end
    return "".join([*pieces, css[position:]])


def _spans_of_urls(css: str) -> Iterator[tuple[int, int]]:
    functions: list[str] = []  # the names of those that are open, the innermost last
    rule = ""  # such as @import, until its first string or function
    position = 0
    while (token := _next_token(css, position)) and (kind := token.lastgroup):
        position = token.end()
        if kind == "string":
            is_cut_off = position == token.end(kind) < len(css)  # by the end of its line
            takes_urls = rule == "@import" or (functions and functions[-1] in _TAKING_URLS)
            if takes_urls and not is_cut_off:
                yield token.start(kind) + 1, token.end(kind)
            rule = ""
        elif kind == "call":
            function = _unescaped(token["name"]).lower()
            is_wanted = rule != "@namespace"  # whose URL is only a name
            if function == "url" and (unquoted := _unquoted_url(css, position)):
                position = unquoted.end()
                if is_wanted and not _is_bad_url(_ESCAPES.sub("x", unquoted[1]).rstrip(_SPACE)):
                    yield unquoted.span(1)
            else:
                functions.append(function if is_wanted else "")
            rule = ""
        elif token[kind].startswith("@"):
            rule = _unescaped(token[kind]).lower()
        elif token[kind] == "(":
            functions.append("")
        elif token[kind] == ")":
            del functions[-1:]


def _unescaped(text: str) -> str:
    return _ESCAPES.sub(_character, text) if "\\" in text else text


def _character(escape: re.Match[str]) -> str:
    text = escape[0][1:]
    if not text or text[0] not in "0123456789abcdefABCDEF":
        return text.strip("\r\n\f")  # a string goes on in the next line
    code = int(text, 16)
    is_valid = 0 < code <= 0x10FFFF and not 0xD800 <= code <= 0xDFFF
    return chr(code) if is_valid else "\ufffd"


def _escaped(character: re.Match[str]) -> str:
    return f"\\{ord(character[0]):x} "
