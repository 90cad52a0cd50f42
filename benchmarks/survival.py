"""How much of a page's main part is in its Markdown. The tests use this too.

Another library, markdown-it, renders the Markdown back to HTML. So a heading counts only if a
reader of Markdown finds a heading with that text, a code block only with all its lines, and a link
only with its absolute URL. A link that one code block repeats counts once. The `¶` beside a
heading is no content. A table counts if it has the same cells, of which a merged one may repeat.
"""

import re
from collections import Counter
from urllib.parse import unquote, urljoin

import turbohtml
from markdown_it import MarkdownIt

KINDS = "headings", "code blocks", "links", "tables"

_RENDERER = MarkdownIt("commonmark", {"maxNesting": 100}).enable("table")


def count_survivors(html, url, markdown):
    """Two Counters by kind: what the main part has, and how much of that the Markdown has."""
    before = _features(turbohtml.parse(html).select_one("[role=main]").remove(".headerlink"), url)
    # No base here, so that a link which has stayed relative is a miss.
    after = _features(turbohtml.parse(_RENDERER.render(markdown)), "")
    return _by_kind(before), _by_kind(before & after)


def _features(root, url):
    found = Counter()
    for heading in root.select("h1, h2, h3, h4, h5, h6"):
        found["headings", heading.tag, _squeezed(heading.text)] += 1
    for block in root.select("pre"):
        found["code blocks", block.text.strip("\n")] += 1
    links = {(link.closest("pre") or link, link.attr("href")) for link in root.select("a[href]")}
    for _, href in links:
        found["links", unquote(urljoin(url, href.strip())).rstrip("/#")] += 1
    for table in root.select("table"):
        cells = (_squeezed(cell.text) for cell in table.select("th, td"))
        found["tables", tuple(filter(None, dict.fromkeys(cells)))] += 1
    return found


def _squeezed(text):
    """Without white space, and the marks of superscripts, subscripts and a cell's list items."""
    return re.sub(r"[\s^~*]", "", text)


def _by_kind(features):
    return Counter(feature[0] for feature in features.elements())
