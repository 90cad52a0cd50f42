"""Puts the parts that a page sends out of place where a browser shows them."""

import re
from collections import defaultdict

from turbohtml import Comment, Element, Node

from mhs.content.markdown.stubs import is_waiting

_REACT_SEGMENT = re.compile(r"(.*)S:([0-9a-f]+)")


def assemble(body: Element) -> None:
    _open_shadow_roots(body)
    _place_streamed_segments(body)


def _open_shadow_roots(body: Element) -> None:
    """Unlike other templates, these are shown, with their host's children in their slots."""
    templates = body.select("template[shadowrootmode]")
    if not templates:
        return
    slots: defaultdict[Element | None, dict[str, Element]] = defaultdict(dict)
    for slot in body.select("slot"):
        slots[slot.closest("template")].setdefault(slot.attr("name") or "", slot)
    for template in templates:
        host = template.parent
        # A page that has no slot there would show none of the other children. Nothing is lost by
        # keeping them, since a script may still add the slot.
        if host and slots[template]:
            _fill_slots(slots[template], [child for child in host.children if child != template])
        template.replace_with(*template.children)


def _fill_slots(slots: dict[str, Element], children: list[Node]) -> None:
    filled = set()
    for child in children:
        name = (child.attr("slot") or "") if isinstance(child, Element) else ""
        if name in slots and (isinstance(child, Element) or child.text.strip() or name in filled):
            if name not in filled:
                filled.add(name)
                slots[name].clear()  # of what it shows while it is empty
            slots[name].append(child)


def _place_streamed_segments(body: Element) -> None:
    """React sends a placeholder first, and its content later, hidden, for a script to move."""
    segments = body.select('[id*="S:"]:is([hidden], table[hidden] *)')
    if not segments:
        return
    places = {template.attr("id"): template for template in body.select("template[id]")}
    main = body.select_one('main:not([id*="S:"])')  # for a segment whose place isn't marked
    if main and not main.select_one("template") and is_waiting(main.text):
        main.clear()
    for segment in segments:
        if not (name := _REACT_SEGMENT.fullmatch(segment.attr("id") or "")):
            continue
        boundary = places.pop(f"{name[1]}B:{name[2]}", None)
        place = boundary or places.pop(f"{name[1]}P:{name[2]}", None)
        if place is None or place.parent is None or segment in place.ancestors:
            segment.attrs.pop("hidden", None)
            if main and segment.tag == "div" and segment not in main.ancestors:
                main.append(segment)
            continue
        if boundary:
            _remove_placeholder(boundary)
        place.replace_with(*segment.children)


def _remove_placeholder(boundary: Element) -> None:
    """It reaches to the comment `/$`. Inner boundaries open with `$`, `$?` or `$!`."""
    depth = 0
    while node := boundary.next_sibling:
        if isinstance(node, Comment):
            depth += node.data.startswith("$") - (node.data == "/$")
        if depth < 0 or (isinstance(node, Element) and node.matches('[hidden][id*="S:"]')):
            return
        node.extract()
