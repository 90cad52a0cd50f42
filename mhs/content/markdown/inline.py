"""Keeps apart what a browser sets apart, so that two words or numbers never become one."""

import re

from turbohtml import Element, Text

from mhs.content.markdown.code import INLINE_CODE
from mhs.content.markdown.tree import (
    BIG_BLOCKS,
    HEADINGS,
    child_elements,
    has_text,
    outermost,
    text_nodes,
)

_BLOCKS = "center, legend, textarea, dialog, hgroup, search, menu, dir, noscript, form, fieldset"
_BOXES = (
    'button, label, select, optgroup, input, output, meter, progress, text, [role="tab"], '
    '[role="button"], [role="option"], .sr-only, .visually-hidden, .screen-reader-text, .badge, '
    "marquee"
)
_STYLED = '[style*="display" i], [style*="float" i]'
_IS_BOX = re.compile(r"display\s*:\s*(block|inline-|flex|grid|table|list)|float\s*:\s*[lr]", re.I)
_HOLDS_BOXES = re.compile(r"display\s*:\s*(inline-)?(flex|grid)", re.IGNORECASE)
_RAISED = (
    '[style*="vertical-align" i]:is(span, a, font, small, i, em, b, strong), a.footnote-ref, '
    'a.footnote-reference, a.footnote-anchor, a[role="doc-noteref"]'
)
_POSITION = re.compile(r"vertical-align\s*:\s*(sup|sub)", re.IGNORECASE)
# How shops set the cents of a price, and the price that no longer holds.
_SMALL_PRINT = 'small, span[style*="vertical-align" i][style*="top" i], span.sup, span.superscript'
_MAY_BE_STRUCK = '[style*="line-through" i]:is(span, font, a, b, strong, p, div, li, td)'
_IS_STRUCK = re.compile(r"(?<![\w-])text-decoration(-line)?\s*:[\w\s]*line-through", re.IGNORECASE)
_PIECES = "span, a, time, small, data, strong, b"
_NOT_IN_CODE = f":not(:is(pre, {INLINE_CODE}) *)"


def keep_apart(body: Element) -> None:
    for block in body.select(_BLOCKS):
        block.tag = "div"
    for element in body.select(
        f":is({_RAISED}):not(:is(sup, sub) *, :has(sup, sub)){_NOT_IN_CODE}"
    ):
        position = _POSITION.search(element.attr("style") or "")
        if position or (element.tag == "a" and element.text.isalnum()):  # [1] is apart already
            element.wrap(Element(position[1].lower() if position else "sup"))
    for reading in body.select("rt"):
        reading.insert(0, Text("("))
        reading.append(Text(")"))
    for option in body.select("option + option"):
        option.insert_before(Text(", "))
    for box in body.select(f":is({_BOXES}){_NOT_IN_CODE}"):
        _pad(box)
    for element in body.select(f":is({_STYLED}){_NOT_IN_CODE}"):
        style = element.attr("style") or ""
        text = element.text.strip()
        is_letter = len(text) == 1 and text.isalpha()  # a drop cap, or a word that moves by letters
        if _IS_BOX.search(style) and not is_letter:
            _pad(element)
        if _HOLDS_BOXES.search(style):
            for child in child_elements(element):
                _pad(child)
    for second in body.select(f":is({_PIECES}) + :is({_PIECES}){_NOT_IN_CODE}"):
        first = second.previous_sibling
        if isinstance(first, Element) and _are_separate(first, second):
            second.insert_before(Text(" "))
    for small in body.select(f":is({_SMALL_PRINT}){_NOT_IN_CODE}"):
        before = small.previous_sibling
        touches_digit = isinstance(before, Element | Text) and before.text[-1:].isdigit()
        if touches_digit and small.text[:1].isdigit():
            small.insert_before(Text(" "))


def mark_struck_text(body: Element) -> None:
    """Without its line, an old price or a withdrawn claim would read as one that holds."""
    for element in outermost(body, _MAY_BE_STRUCK):
        if (
            _IS_STRUCK.search(element.attr("style") or "")
            and not element.closest(f"s, del, strike, pre, {INLINE_CODE}")
            and not element.select_one(f"s, del, strike, {BIG_BLOCKS}")
        ):
            element.wrap_children(Element("s"))


def _pad(element: Element) -> None:
    element.insert_before(Text(" "))
    element.insert_after(Text(" "))


def _are_separate(first: Element, second: Element) -> bool:
    """A guess at what a style sheet does with two elements that touch."""
    before, after = first.text, second.text
    if not (before[-1:].strip() and after[:1].isalnum()):
        return False
    if first.tag == second.tag == "a":
        return first.attr("href") != second.attr("href")
    # Editors split the words and numbers of a paragraph at any place, and so do animations.
    if after[0].islower() and before[-1].isalpha():
        return False
    if before[-1].islower() and after[0].isupper():
        return True
    is_styled_apart = (
        first.attr("class") != second.attr("class") or min(len(before), len(after)) > 1
    )
    is_latin = before[-1].isascii() or after[0].isascii()
    return before[-1].isalnum() and is_latin and is_styled_apart and not second.closest("p")


def use_plain_spaces(body: Element) -> None:
    """Pages pad with no-break spaces, which would be written as `&#160;` and defeat a search."""
    if "\xa0" in body.text:
        for text in text_nodes(body):
            if "\xa0" in text.data:
                text.data = text.data.replace("\xa0", " ")


def remove_empty_blocks(body: Element) -> None:
    """They would be a lone `#` or `-`, such as the remains of a row of icons."""
    for block in reversed(body.select(f"{HEADINGS}, ul > li, blockquote, table")):
        if not has_text(block) and not block.select_one("img"):
            block.tag = "div"
            for part in block.select("tr, th, td"):
                part.tag = "div"
