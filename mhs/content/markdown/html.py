"""The steps from a page to its Markdown.

turbohtml writes the Markdown. Before that, each step changes the tree in place: first to what a
browser would show, then to the part that is wanted, and then to what Markdown can express.
"""

from turbohtml import Document, Element

from mhs.content.base_url import BaseURL
from mhs.content.charset import Charset
from mhs.content.markdown import code, formulas, inline, references, tables
from mhs.content.markdown.anchors import find_anchors
from mhs.content.markdown.assembly import assemble
from mhs.content.markdown.characters import one_line
from mhs.content.markdown.hidden import remove_hidden
from mhs.content.markdown.lists import number_items, spell_out_labels
from mhs.content.markdown.main_content import About, keep_main_content
from mhs.content.markdown.stubs import Clues, find_refresh
from mhs.content.markdown.tree import outermost, text_length
from mhs.content.markdown.values import MarkdownOptions, PageText
from mhs.content.markdown.writing import write_markdown
from mhs.errors import ConversionError

_SELECTED = "data-mhs-selected"


def convert_html(
    page: Document, charset: Charset, url: str, options: MarkdownOptions, anchors: bool
) -> PageText:
    title = title_of(page)
    base_url = page.base_url(url)
    body = page.select_one("body, frameset") or Element("body")
    assemble(body)
    about = About.of(page, title)
    refresh, clues = find_refresh(page, url), Clues.of(page)
    # The user's selectors are for the page as it was written, so they are matched first.
    if options.select:
        _mark_selected(page, options.select)
    dropped = page.select(options.drop) if options.drop else []
    formulas.replace_formulas(body)
    remove_hidden(page, body)
    number_items(body)

    shown = text_length(body)
    refresh_url = refresh.url if refresh and refresh.is_all_there_is(shown) else ""
    is_shell = not refresh_url and clues.mean_shell(body, shown)
    if options.select and not (refresh_url or is_shell or page.select_one(f"[{_SELECTED}]")):
        raise ConversionError("no_match", f"nothing that the page shows matches {options.select!r}")
    for element in dropped:
        element.clear()
        element.extract()
    if options.select:
        _keep_selected(body)
    elif not options.whole:
        keep_main_content(body, about)
    left_out = max(0.0, 1 - text_length(body) / shown) if shown else 0.0

    inline.use_plain_spaces(body)
    code.prepare_code(body)
    inline.keep_apart(body)
    inline.mark_struck_text(body)
    spell_out_labels(body)
    references.prepare_references(body, BaseURL(base_url, charset), options.links)
    tables.prepare_tables(body)
    references.move_nested_links(body)
    inline.remove_empty_blocks(body)
    markdown = write_markdown(body)
    spans = find_anchors(body, markdown) if anchors else None
    return PageText(title, markdown, left_out, refresh_url, is_shell, spans)


def title_of(page: Document) -> str:
    title = next((each for each in page.iter_elements("title") if not each.closest("svg")), None)
    return one_line(title.text) if title else ""


def _mark_selected(page: Document, selector: str) -> None:
    for element in page.select(selector):
        element.attrs[_SELECTED] = ""


def _keep_selected(body: Element) -> None:
    if body.closest(f"[{_SELECTED}]"):
        return
    body.prune(f"[{_SELECTED}]")
    for element in outermost(body, f"[{_SELECTED}]"):
        if not element.matches("li, caption, thead, tbody, tfoot, tr, th, td, pre > code"):
            element.wrap(Element("div"))  # or else neighbours in a line would run together
