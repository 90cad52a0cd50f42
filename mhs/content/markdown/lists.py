"""The numbers of an ordered list, as a browser counts them."""

import re

from turbohtml import Element, Text

from mhs.content.markdown.tree import child_elements

_INTEGER = re.compile(r"\s*([+-]?[0-9]{1,9})(?![0-9])")
_LIST_STYLE = re.compile(r"list-style(?:-type)?\s*:\s*([\w-]+)", re.IGNORECASE)
_TYPE_OF_STYLE = {
    "lower-alpha": "a",
    "lower-latin": "a",
    "upper-alpha": "A",
    "upper-latin": "A",
    "lower-roman": "i",
    "upper-roman": "I",
    "decimal": "1",
}
_ROMAN_DIGITS = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")


def number_items(body: Element) -> None:
    """Each item gets its own number, which it then keeps when others are left out."""
    for ordered in body.select("ol"):
        items = child_elements(ordered)
        if any(item.tag != "li" and item.select_one("li") for item in items):
            continue  # items in wrappers are left to the writer's own count
        items = [item for item in items if item.tag == "li"]
        counts_down = ordered.attr("reversed") is not None
        number = _integer(ordered, "start", len(items) if counts_down else 1)
        for item in items:
            number = _integer(item, "value", number)
            item.attrs["value"] = str(number)
            number += -1 if counts_down else 1


def spell_out_labels(body: Element) -> None:
    """Markdown counts only in digits from 0 up. A list with other labels gets bullets, and its
    labels become text, so that "see (b)" still leads to an item."""
    for ordered in body.select("ol"):
        style = _LIST_STYLE.search(ordered.attr("style") or "")
        kind = (style and _TYPE_OF_STYLE.get(style[1].lower())) or ordered.attr("type") or "1"
        items = [item for item in child_elements(ordered) if item.tag == "li"]
        if not items or any(item.attr("value") is None for item in items):
            continue
        labels = [_label(_integer(item, "value", 0), kind) for item in items]
        if all(label.isdigit() for label in labels):
            continue
        ordered.tag = "ul"
        for item, label in zip(items, labels, strict=True):
            _first_line_of(item).insert(0, Text(f"{label}. "))


def _label(number: int, kind: str) -> str:
    label = ""
    if kind in ("a", "A"):
        rest = number
        while rest > 0:
            rest, letter = divmod(rest - 1, 26)
            label = chr(ord("a") + letter) + label
    elif kind in ("i", "I") and 0 < number < 4000:
        label = "m" * (number // 1000)
        for digit, letters in zip(f"{number % 1000:03}", ("cdm", "xlc", "ivx"), strict=True):
            label += _ROMAN_DIGITS[int(digit)].translate(str.maketrans("ivx", letters))
    return (label.upper() if kind.isupper() else label) or str(number)


def _first_line_of(block: Element) -> Element:
    while True:
        first = next((child for child in block.children if child.text.strip()), None)
        if not (isinstance(first, Element) and first.tag in ("p", "div")):
            return block
        block = first


def _integer(element: Element, attribute: str, default: int) -> int:
    found = _INTEGER.match(element.attr(attribute) or "")
    return int(found[1]) if found else default
