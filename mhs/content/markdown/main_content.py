"""Removes what surrounds a page's main content."""

from turbohtml import Element

from mhs.content.markdown.tree import has_text, outermost, text_length

_MAIN = 'main, [role~="main" i]'
_NAVIGATION = 'nav:not(.contents), [role~="navigation" i]'


def keep_main_content(body: Element, title: str) -> None:
    if any(map(has_text, outermost(body, _MAIN))):
        body.prune(_MAIN)
    # On a page that has nothing else, such as an index, the navigation is the content.
    if text_length(body) > sum(map(text_length, outermost(body, _NAVIGATION))):
        body.remove(_NAVIGATION)
