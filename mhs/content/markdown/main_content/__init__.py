"""Removes what surrounds a page's main content.

Where a widely used generator marks the content, that is taken. Elsewhere a small fitted model
judges each block of text, and safeguards overrule it where a mistake would lose content.
"""

from itertools import accumulate
from math import exp

from turbohtml import Element

from mhs.content.markdown.main_content.blocks import BlockTree, find_blocks, remove_blocks
from mhs.content.markdown.main_content.features import About
from mhs.content.markdown.main_content.model import load_model
from mhs.content.markdown.main_content.safeguards import apply_safeguards
from mhs.content.markdown.tree import outermost, text_length

__all__ = ["About", "keep_main_content"]

_GENERATED_CONTENT = ", ".join(
    [
        '.document div.body, .rst-content [role="main"], #furo-main-content, .bd-article',  # Sphinx
        ".md-content__inner",  # Material for MkDocs
        ".theme-doc-markdown",  # Docusaurus
        ".VPDoc .vp-doc",  # VitePress
        ".sl-markdown-content",  # Starlight
        ".rustdoc #main-content",
        "#mw-content-text",  # MediaWiki
    ]
)
_GENERATED_EXTRAS = (
    ".md-content__button, .md-feedback, .md-source-file, "
    ".mw-editsection, .navbox, .printfooter, .mw-jump-link, #toc"
)
_LEAST_GENERATED = 0.02  # of the page's text. With less, the page's content is somewhere else.
# The words of a block are worth keeping if their chance is above half the F1 score that the page
# can expect.
_SHARE_OF_F1 = 0.5


def keep_main_content(body: Element, about: About) -> None:
    # Naming the tags spares most elements the long selector.
    generated = outermost(body, f":is(div, article, section, main):is({_GENERATED_CONTENT})")
    if generated and sum(map(text_length, generated)) > _LEAST_GENERATED * text_length(body):
        has_title = any(part.select_one("h1") for part in generated)
        body.prune(_GENERATED_CONTENT if has_title else f"{_GENERATED_CONTENT}, h1")
        body.remove(_GENERATED_EXTRAS)
        return
    layout = find_blocks(body)
    if len(layout.blocks) > 1:
        keep = _choose(layout, load_model().judge(layout, about))
        apply_safeguards(layout, keep)
        if any(keep):
            remove_blocks(layout, keep)


def _choose(layout: BlockTree, log_odds: list[float]) -> list[bool]:
    """The less sure the model is of a page, the more of it is kept."""
    chances = [1 / (1 + exp(-odds)) for odds in log_odds]
    lengths = (block.length for block in layout.blocks)
    ranked = sorted(zip(chances, lengths, strict=True), reverse=True)
    right = list(accumulate(chance * length for chance, length in ranked))
    taken = accumulate(length for _, length in ranked)
    best_f1 = max(2 * hits / (size + right[-1]) for hits, size in zip(right, taken, strict=True))
    return [chance >= _SHARE_OF_F1 * best_f1 for chance in chances]
