"""The numbers of an ordered list, as a browser counts them."""

import re

from turbohtml import Element

from mhs.content.markdown.tree import child_elements

_INTEGER = re.compile(r"\s*([+-]?[0-9]{1,9})(?![0-9])")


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


def _integer(element: Element, attribute: str, default: int) -> int:
    found = _INTEGER.match(element.attr(attribute) or "")
    return int(found[1]) if found else default
