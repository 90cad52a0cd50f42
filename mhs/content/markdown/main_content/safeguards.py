"""Rules that overrule the model. Losing content is worse than keeping a menu."""

import re
from collections import Counter
from itertools import compress

from mhs.content.markdown.main_content.blocks import BlockTree, Box, TextBlock
from mhs.content.markdown.tree import HEADING_TAGS, names_of

_SMALL_PAGE = 1200  # characters
_PLAIN_PAGE = 0.1  # the share of its boxes that have a class
_LEAST_FLOW = 150  # characters that are kept in a box, from which it counts as running text
_FLOW_TAGS = frozenset({"p", "ul", "ol", "dl", "pre", "table", "blockquote", *HEADING_TAGS})
_PRICE = re.compile(r"[$€£¥₹] ?\d|\d ?(€|EUR|USD|kr|zł)")
_NEAR_TITLE = 10  # blocks
_LONGEST_PRICE = 60  # characters, as of "Was $20, now $15"
_MAIN = 'main, [role~="main" i]'
_MENU = 'nav, [role~="navigation" i]'
_MARGIN = 'header, footer, [role="banner"], [role="contentinfo"], [role="dialog"]'
_MARGIN_NAME = re.compile(
    r"nav|menu|side|footer|header|cookie|consent|banner|breadcrumb|share|social|related|promo"
    r"|newsletter|subscribe|advert|\bads?\b|skip",
    re.IGNORECASE,
)


def apply_safeguards(layout: BlockTree, keep: list[bool]) -> None:
    if _is_simple(layout):
        _keep_all_but_margins(layout, keep)
    _keep_the_like(layout, keep)
    _keep_running_text(layout, keep)
    _keep_code_and_tables(layout, keep)
    _keep_headings(layout, keep)
    _keep_price(layout, keep)


def _is_simple(layout: BlockTree) -> bool:
    """The model knows pages with much around their content, and finds that in any page."""
    if sum(block.length for block in layout.blocks) <= _SMALL_PAGE:
        return True
    return sum(bool(box.classes) for box in layout.boxes) <= _PLAIN_PAGE * len(layout.boxes)


def _keep_all_but_margins(layout: BlockTree, keep: list[bool]) -> None:
    """Only what the page itself marks as something else than content may go."""
    is_main = _blocks_in(layout, [box for box in layout.boxes if box.element.matches(_MAIN)])
    is_menu = _blocks_in(layout, [box for box in layout.boxes if box.element.matches(_MENU)])
    is_margin = _blocks_in(layout, list(filter(_is_margin, layout.boxes[1:])))
    numbers = [number for number, inside in enumerate(is_main) if inside] or range(len(keep))
    # On a page that has nothing else but a heading, such as an index, the menu is the content.
    is_index = all(
        is_menu[number] or is_margin[number] or _is_heading(layout.blocks[number])
        for number in numbers
    )
    judged = keep.copy()
    for number, block in enumerate(layout.blocks):
        keep[number] = judged[number] and not is_menu[number] and block.length > _LEAST_FLOW
    for number in numbers:
        keep[number] = is_index if is_menu[number] else judged[number] or not is_margin[number]


def _is_margin(box: Box) -> bool:
    element = box.element
    if element.tag == "aside":
        return bool(element.select_one("a[href]"))
    return element.matches(_MARGIN) or bool(_MARGIN_NAME.search(names_of(element)))


def _blocks_in(layout: BlockTree, boxes: list[Box]) -> list[bool]:
    inside, done = [False] * len(layout.blocks), 0
    for box in boxes:
        if box.stop > done:
            inside[box.start : box.stop] = [True] * (box.stop - box.start)
            done = box.stop
    return inside


def _is_heading(block: TextBlock) -> bool:
    return block.box.tag in HEADING_TAGS


def _keep_the_like(layout: BlockTree, keep: list[bool]) -> None:
    """Among posts or products that are built alike, a short one is content as the others are."""
    kinds = [block.box.kind for block in layout.blocks]
    every, kept = Counter(kinds), Counter(compress(kinds, keep))
    usual = {kind for kind, count in kept.items() if count >= 2 and count >= 0.66 * every[kind]}
    keep[:] = [is_kept or kind in usual for is_kept, kind in zip(keep, kinds, strict=True)]


def _keep_running_text(layout: BlockTree, keep: list[bool]) -> None:
    """A text loses none of its paragraphs or lists: a short one may be what matters most."""
    flows: dict[Box, list[int]] = {}
    for number, block in enumerate(layout.blocks):
        box = block.box
        if box.parent and box.tag in _FLOW_TAGS and box.stop - box.start == 1:
            flows.setdefault(box.parent, []).append(number)
    for numbers in flows.values():
        kept = [number for number in numbers if keep[number]]
        if sum(layout.blocks[number].length for number in kept) < _LEAST_FLOW:
            continue
        for number in numbers:
            is_between = kept[0] < number < kept[-1]
            if is_between or not names_of(layout.blocks[number].box.element).strip():
                keep[number] = True


def _keep_code_and_tables(layout: BlockTree, keep: list[bool]) -> None:
    for number, block in enumerate(layout.blocks):
        if keep[number] or block.box.tag not in ("pre", "table"):
            continue
        element = block.box.element
        is_data = element.tag == "pre" or (
            element.select_one("th") and any(keep[max(number - 3, 0) : number + 4])
        )
        keep[number] = bool(is_data) and not element.closest(f"aside, {_MENU}, {_MARGIN}")


def _keep_headings(layout: BlockTree, keep: list[bool]) -> None:
    """That of any text that is kept, and the page's top heading."""
    tags = [block.box.tag for block in layout.blocks]
    headings = [number for number, tag in enumerate(tags) if tag in HEADING_TAGS]
    for number in reversed(headings):
        after = number + 1
        if after < len(tags) and keep[after]:
            keep[number] |= tags[after] not in HEADING_TAGS or tags[after] > tags[number]
    tops = [number for number in headings if tags[number] == "h1"]
    if tops and not any(keep[number] for number in tops):
        block = layout.blocks[tops[0]]
        keep[tops[0]] = not block.link_length or len(tops) == 1


def _keep_price(layout: BlockTree, keep: list[bool]) -> None:
    """The first one after the top heading. It is too short to look like content."""
    tops = (n for n, block in enumerate(layout.blocks) if keep[n] and block.box.tag == "h1")
    top = next(tops, len(keep))
    for number, block in enumerate(layout.blocks[top : top + _NEAR_TITLE], top):
        if block.length <= _LONGEST_PRICE and _PRICE.search(" ".join(block.words)):
            keep[number] = True
            if not _PRICE.search(" ".join(layout.blocks[min(number + 1, len(keep) - 1)].words)):
                return  # or else a second one follows, such as the reduced price
