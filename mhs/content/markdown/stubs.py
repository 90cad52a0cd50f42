"""Pages that only stand in for their content: a refresh to another, and an app's empty shell."""

import re
from typing import NamedTuple

from turbohtml import Document, Element

from mhs.content.markdown.tree import has_text, outermost, text_length

_LONGEST_DELAY = 30  # seconds. A longer one is a timeout, such as that of a session.
_LONGEST_NOTICE = 400  # characters, as of "This page has moved. If nothing happens, click here."
_MOST_TEXT_OF_A_SHELL = 1000  # characters, with its menus
_MOST_TEXT_BESIDE_AN_APP = 80  # without them

_SCRIPTS = 'script:is(:not([type]), [type=""], [type*="script" i], [type="module" i])'
_APP_ROOTS = (
    "#root, #app, #__next, #__nuxt, #___gatsby, #svelte, #q-app, #react-root, #app-root, "
    "#swagger-ui, redoc, app-root, [ng-view], [ui-view], [data-reactroot]"
)
_MENUS = 'nav, header, footer, [role="navigation"], [role="banner"], [role="contentinfo"]'
_WAITING = re.compile(
    r"(\W*(loading( \w+(?=\.\.\.|…))?|please wait|one moment))*\W*", re.IGNORECASE
)
_ASKS_FOR_SCRIPTS = re.compile(
    r"(enable|turn on|requires?|needs?) javascript"
    r"|javascript (is |must be )?(required|disabled|enabled|not enabled)",
    re.IGNORECASE,
)


class Refresh(NamedTuple):
    delay: float
    url: str

    def is_all_there_is(self, text_shown: int) -> bool:
        return self.delay <= _LONGEST_DELAY and text_shown <= _LONGEST_NOTICE


def find_refresh(page: Document, url: str) -> Refresh | None:
    """One that leads to another page of the web."""
    # Inside <noscript>, it counts only as the twin of a script that goes to the same place.
    # Others lead to a page that asks for JavaScript.
    twin = page.select_one('noscript > meta[http-equiv="refresh" i]')
    if twin and (fallback := twin.parent):
        target = (twin.attr("content") or "").partition("=")[2].strip("'\" ")
        if target and any(target in script.text for script in page.select("script")):
            fallback.insert_before(twin)
    found = page.meta_refresh(url)
    if found is None or not found[1].lower().startswith(("http://", "https://")):
        return None
    return Refresh(*found) if found[1].partition("#")[0] != url.partition("#")[0] else None


class Clues(NamedTuple):
    """What tells of a shell, and is gone from the tree once only the visible part is left."""

    has_scripts: bool
    has_media: bool

    @classmethod
    def of(cls, page: Document) -> "Clues":
        return cls(bool(page.select_one(_SCRIPTS)), bool(page.select_one("video, audio, embed")))

    def mean_shell(self, body: Element, text_shown: int) -> bool:
        if not self.has_scripts or text_shown > _MOST_TEXT_OF_A_SHELL:
            return False
        text = " ".join(body.stripped_strings)
        if is_waiting(text) and text:
            return True
        if len(text) <= _LONGEST_NOTICE / 2 and _ASKS_FOR_SCRIPTS.search(text):
            return not body.select_one("pre, code")
        if any(is_waiting(root.text) for root in outermost(body, f"{_APP_ROOTS}, main")):
            menus = sum(map(text_length, outermost(body, _MENUS)))
            has_images = body.select_one(f":is({_APP_ROOTS}, main) img:not([alt*='load' i])")
            has_own_text = any(
                has_text(block) and not block.closest(_MENUS) and not is_waiting(block.text)
                for block in body.select("p, li, td, pre")
            )
            return text_shown - menus <= _MOST_TEXT_BESIDE_AN_APP and not (
                has_images or has_own_text
            )
        others = body.select_one("img:not(noscript *), iframe, frame, form")
        return not (has_text(body) or self.has_media or others)


def is_waiting(text: str) -> bool:
    """Whether it is empty, or only such as "Loading…"."""
    text = " ".join(text.split())
    return len(text) <= _MOST_TEXT_BESIDE_AN_APP and bool(_WAITING.fullmatch(text))
