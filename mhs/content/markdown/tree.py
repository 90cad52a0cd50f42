"""Small things that several steps need of a page's tree."""

from turbohtml import Element, Node, Text

HEADING_TAGS = ("h1", "h2", "h3", "h4", "h5", "h6")
HEADINGS = ", ".join(HEADING_TAGS)
BIG_BLOCKS = f"{HEADINGS}, pre, table"  # what a link or a table's cell can't hold in Markdown


def outermost(root: Node, selector: str) -> list[Element]:
    """The matches that are inside no other. Work on each one's content thus stays linear."""
    found: list[Element] = []
    inner: set[Element] = set()
    for element in root.select(selector):
        if element not in inner:
            found.append(element)
            inner.update(element.select(selector))
    return found


def child_elements(parent: Node) -> list[Element]:
    return [child for child in parent.children if isinstance(child, Element)]


def text_nodes(root: Node) -> list[Text]:
    return [node for node in root.descendants if isinstance(node, Text)]


def has_text(root: Node) -> bool:
    return any(root.stripped_strings)


def text_length(root: Node) -> int:
    """In characters, without the white space around each piece of text."""
    return sum(map(len, root.stripped_strings))


def names_of(element: Element) -> str:
    """Its classes and its id."""
    return f"{element.attr('class') or ''} {element.attr('id') or ''}"


def blank(element: Element) -> None:
    """Removes it from the Markdown, but leaves its id as a place for a fragment."""
    element.clear()
    element.tag = "span"
