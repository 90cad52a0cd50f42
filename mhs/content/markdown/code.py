"""Code as its author typed it: with its language, and without a highlighter's additions."""

import re
from itertools import islice

from turbohtml import Element, Text

from mhs.content.markdown.tree import blank, outermost, text_nodes

INLINE_CODE = "code, kbd, samp, tt"

_LINE_NUMBERS = (
    '[class*="lineno" i], [class*="line-num" i], [class*="linenum" i], [class*="line_num" i], '
    '[class*="gutter" i], .ln, .lnt, .lnr, .gl, .hljs-ln-numbers, [style*="user-select"]'
)
_ONLY_NUMBERS = re.compile(r"[\d\s.:|]*")
_NAMES_LANGUAGE = re.compile(
    r"(?:^|\s)(?:language-|lang-|highlight-(?:source-)?|brush: ?|sourceCode |hljs (?!lang))"
    r"([\w+#-]{1,30})"
)
_LANGUAGE = re.compile(r"[\w+#-]{1,30}")
# "default" is Sphinx's, which takes code for Python.
_ALIASES = {"python3": "python", "default": "python", "none": "", "plaintext": "text"}
_NOT_LANGUAGES = ("wrapper", "container", "line", "lines", "block", "undefined", "null")
_WRAPPERS = 6  # how far above a block its language may be named


def prepare_code(body: Element) -> None:
    for block in body.select("xmp, listing, plaintext"):
        block.tag = "pre"
    for table in outermost(body, "table:has(pre):not(:has(table))"):
        _remove_line_numbers(table, "td")
    for block in outermost(body, "pre"):
        _prepare_block(block)
    # Sphinx sets a signature in italics and bold, piece by piece.
    for signature in body.select("dt.sig, dt:has(> .descname)"):
        for permalink in signature.select(".headerlink"):
            blank(permalink)
        if isinstance(first := next(iter(signature), None), Text):
            first.data = first.data.lstrip()
        signature.wrap_children(Element("code"))
    for script in body.select(f":is(sup, sub):is(:is(pre, {INLINE_CODE}) *)"):
        _spell_out(script)


def _prepare_block(block: Element) -> None:
    block.remove("button")
    _remove_line_numbers(block, "*")
    text = block.text
    if text.lstrip()[:1].isdigit():
        _remove_counting_elements(block)
    if "\n" not in text.strip() and not block.select_one("br, div"):
        for line in block.select("span:is(.line, .code-line, .token-line, [data-line])")[:-1]:
            line.append(Text("\n"))  # a style sheet makes these blocks
    language = _language_of(block)
    for element in block, *block.select("code"):
        element.attrs["class"] = f"language-{language}" if language else ""


def _remove_line_numbers(root: Element, tag: str) -> None:
    for element in outermost(root, f"{tag}:is({_LINE_NUMBERS}):not(code)"):
        if _ONLY_NUMBERS.fullmatch(element.text):
            blank(element)


def _remove_counting_elements(block: Element) -> None:
    """Line numbers under any name: they count up from 1, and some touch their line's first word."""
    numbers: list[Text] = []
    starts_line, follows_number, touches_word = True, False, False
    for text in text_nodes(block):
        touches_word |= follows_number and text.data[:1].isalnum()
        follows_number = starts_line and text.data.strip() == str(len(numbers) + 1)
        if follows_number:
            numbers.append(text)
        starts_line = text.data.endswith("\n")
    if touches_word and len(numbers) == len(block.text.strip().split("\n")):
        for number in numbers:
            number.data = ""


def _language_of(block: Element) -> str:
    for element in block.select_one("code"), block, *islice(block.ancestors, _WRAPPERS):
        if not isinstance(element, Element):
            continue
        names = [element.attr("data-language"), element.attr("data-lang")]
        names += _NAMES_LANGUAGE.findall(element.attr("class") or "")
        for name in names:
            if name and _LANGUAGE.fullmatch(name) and name not in _NOT_LANGUAGES:
                return _ALIASES.get(name.lower(), name.lower())
    return ""


def _spell_out(script: Element) -> None:
    """Code has no markup, so a superscript or subscript is written as programmers do."""
    mark = "^" if script.tag == "sup" else "_"
    script.tag = "span"
    script.insert(0, Text(f"{mark}("))
    script.append(Text(")"))
