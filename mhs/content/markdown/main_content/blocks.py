"""A page as a row of blocks of text, in a tree of the boxes that hold them."""

from itertools import accumulate

from msgspec import Struct
from turbohtml import Element, Node, Text

from mhs.content.markdown.tree import HEADINGS

_BLOCK_TAGS = (
    f"div, p, li, ul, ol, {HEADINGS}, section, article, main, aside, nav, header, footer, table, "
    "tr, td, th, pre, blockquote, dl, dt, dd, figure, figcaption, form, fieldset, details, "
    "summary, address, center, noscript"
)
_FIRST_WORDS = 20
_IS_BLOCK = frozenset(_BLOCK_TAGS.split(", "))
# These are kept or left out whole, so that no list loses an item and no table a cell.
_WHOLE = (
    f"pre, {HEADINGS}, "
    f":is(ul, ol):not(:has({HEADINGS}, article, table, blockquote, div p)), "
    f"table:not(:has({HEADINGS}, table, td > div div, p + p, br + br, ul)), "
    ':is(nav, header, footer, [role="navigation"], [role="contentinfo"], [role="dialog"])'
    ":not(:has(main, article, h1))"
)


# A page has hundreds of each. A Struct is quick to make, and these form no cycles to collect.
class Box(Struct, eq=False, gc=False):
    element: Element
    tag: str
    classes: str
    kind: int  # the same for boxes that have the same tags and first classes all the way up
    parent: "Box | None"
    start: int  # the numbers of its blocks
    stop: int = 0


class TextBlock(Struct, eq=False, gc=False):
    box: Box
    nodes: list[Node]  # the box's own element, or a run of text and inline elements in it
    words: list[str]  # the first ones
    last_character: str
    length: int  # in characters, without spaces
    link_length: int
    links: int


class BlockTree(Struct):
    boxes: list[Box]  # that have text, each after its parent
    blocks: list[TextBlock]
    textless: list[tuple[Node, Box, int]]  # such as images, with the number of the next block


def find_blocks(body: Element) -> BlockTree:
    containers = set(body.select(f":has({_BLOCK_TAGS}):not({_WHOLE})"))
    root = Box(body, "body", "", 0, None, 0)
    layout = BlockTree([root], [], [])
    boxes, blocks = layout.boxes, layout.blocks
    kinds: dict[tuple[int, str, str], int] = {}
    pending = [(root, iter(body))]
    while pending:
        box, children = pending[-1]
        run: list[Node] = []
        for node in children:
            if type(node) is not Element:
                if type(node) is Text and (run or not node.data.isspace()):
                    run.append(node)
                continue
            tag, is_container = node.tag, node in containers
            if not (is_container or tag in _IS_BLOCK):
                run.append(node)
                continue
            if run:
                _add_run(layout, box, run)
                run = []
            text = "" if is_container else node.text.strip()
            if not (is_container or text):
                layout.textless.append((node, box, len(blocks)))
                continue
            classes = node.attr("class") or ""
            # Only the first class counts, and without a number at its end, as in `post-123`.
            key = box.kind, tag, classes.partition(" ")[0].rstrip("0123456789")
            kind = kinds.setdefault(key, len(kinds) + 1)
            inner = Box(node, tag, classes, kind, box, len(blocks), len(blocks) + 1)
            boxes.append(inner)
            if is_container:
                pending.append((inner, iter(node)))
                break
            blocks.append(_make_block(inner, [node], text))
        else:
            if run:
                _add_run(layout, box, run)
            pending.pop()
            box.stop = len(blocks)
            if box.start == box.stop and box.parent:
                boxes.pop()
                layout.textless.append((box.element, box.parent, box.stop))
    return layout


def _add_run(layout: BlockTree, box: Box, nodes: list[Node]) -> None:
    if text := " ".join([node.text for node in nodes]).strip():
        layout.blocks.append(_make_block(box, nodes, text))
    else:
        layout.textless += [(node, box, len(layout.blocks)) for node in nodes]


def _make_block(box: Box, nodes: list[Node], text: str) -> TextBlock:
    links = [link.text for node in nodes for link in node.iter_elements("a", True)]
    length = _length(text)
    link_length = min(_length("".join(links)), length) if links else 0
    words = text.split(None, _FIRST_WORDS)[:_FIRST_WORDS]
    return TextBlock(box, nodes, words, text[-1], length, link_length, len(links))


def _length(text: str) -> int:
    return len(text) - text.count(" ") - text.count("\n") - text.count("\t")


def remove_blocks(layout: BlockTree, keep: list[bool]) -> None:
    """A box that keeps no block goes whole. An image stays if the text beside it does."""
    kept_before = [0, *accumulate(map(int, keep))]
    for box in layout.boxes:
        around = box.parent or box
        is_empty = kept_before[box.stop] == kept_before[box.start]
        if is_empty and kept_before[around.stop] > kept_before[around.start]:
            _remove(box.element)
    for node, box, after in layout.textless:
        is_cut_up = 0 < kept_before[box.stop] - kept_before[box.start] < box.stop - box.start
        if is_cut_up and isinstance(node, Element):
            beside = slice(max(after - 1, box.start), min(after + 1, box.stop))
            if not any(keep[beside]):
                _remove(node)
    for block, is_kept in zip(layout.blocks, keep, strict=True):
        if not is_kept and block.nodes[0] is not block.box.element:
            for node in block.nodes:
                node.extract()


def _remove(element: Element) -> None:
    """It stays as an empty block, so that the texts around it don't join, nor cells move."""
    element.clear()
    element.attrs.clear()
    if element.tag not in ("td", "th"):
        element.tag = "div"
