"""Removes what a browser doesn't show. What a click opens, such as a tab, is content and stays.

Style sheets in other files are not fetched, so what only they hide is not known here, unless a
browser has rendered the page and noted it (render/page.js).
"""

import re
from collections.abc import Iterator
from functools import cache

from turbohtml import Document, Element, Text

from mhs.content.markdown.characters import may_have_invisible, without_invisible
from mhs.content.markdown.tree import has_text, names_of, outermost, text_length, text_nodes

_NEVER_SHOWN = (
    "script, style, template, title, desc, defs, symbol, metadata, datalist, rp, noembed, "
    'noframes, video, audio, canvas, dialog:not([open]), svg [display="none"]'
)
_MAY_BE_HIDDEN = "[hidden], [style]"
_COMPUTED = "data-mhs-style"
# A quick test, which spares most styles the parsing.
_MAY_HIDE = re.compile(
    r"display|visibility|opacity|overflow|transparent|-\d{4}|font[-size]*\W*0"
    r"|[,/]\s*0[.0%]*\s*\)|#\w{6}00|#\w{3}0\b"
)
_PANEL_NAME = re.compile(
    r"(?<![a-z])tabs?(?![a-z])|tab(pane|content|item|bed)|accordion|collaps|spoiler|faq|toggle",
    re.IGNORECASE,
)
_OPENERS = '[aria-controls], [data-target^="#"], [data-bs-target^="#"], [role="tab"][href^="#"]'
_ANIMATING = ("transform", "transition", "animation", "will-change", "filter")
_LEAST_CONTENT = 500  # characters
_MOST_CURTAINS = 10  # that are measured against the whole page
_LONGEST_NOTICE = 300  # characters of a <noscript> that only asks for JavaScript

_CSS_COMMENT = re.compile(r"/\*.*?(?:\*/|$)", re.DOTALL)
_CSS_PIECE = re.compile(r"([^{}]*)([{}]|$)")
_CSS_NAME = re.compile(r"[.#](?:[\w-]|\\.)+")
_ZERO = re.compile(r"(0+\.?0*|\.0+)([a-z]+|%)?(/.*)?")
_TRANSPARENT = re.compile(
    r"transparent|#\w{3}0|#\w{6}00|(rgb|hsl)a?\((([^,]*,){3}|[^/]*/)\s*0[.0%]*\s*\)"
)
_FAR_OFF = re.compile(r"-\d{4,}[a-z]+")


def remove_hidden(page: Document, body: Element) -> None:
    for element in body.select(f"[{_COMPUTED}]"):
        element.attrs["style"] = f"{element.attr('style') or ''};{element.attr(_COMPUTED)}"
    by_sheets = list(_hidden_by_sheets(page, body))
    body.remove(_NEVER_SHOWN)
    for frame in body.select("iframe"):
        frame.clear()
    opened = _ids_that_clicks_open(body)
    curtains = cache(lambda: _curtains(body))

    def stays(element: Element) -> bool:
        return _is_panel(element, opened) or (
            len(element.text) > _LEAST_CONTENT and element in curtains()
        )

    for element, keeps_its_place in by_sheets:
        if not stays(element):
            _remove(element, keeps_its_place)
    # The innermost go first, so that no text is visited twice.
    for element in reversed(body.select(_MAY_BE_HIDDEN)):
        css = element.attr("style") or ""
        if element.attr("hidden") is None and not _MAY_HIDE.search(css.lower()):
            continue
        style = _declarations(css)
        if _is_gone(element, style):
            if not stays(element):
                _remove(element, keeps_its_place=not _has_no_box(element, style))
        elif (cause := _cause_of_invisibility(style)) and not stays(element):
            _remove_invisible_text(element, cause)
    _remove_script_notices(body)
    if may_have_invisible(body.text):
        for text in text_nodes(body):
            if may_have_invisible(text.data):
                text.data = without_invisible(text.data)


def _remove(element: Element, keeps_its_place: bool) -> None:
    """An invisible cell still fills its column. Without it, the next would get the wrong header."""
    if keeps_its_place and element.tag in ("td", "th"):
        element.clear()
    else:
        element.extract()


def _declarations(style: str) -> dict[str, str]:
    style = _CSS_COMMENT.sub("", style).lower().replace("!important", "")
    pairs = (declaration.partition(":") for declaration in style.split(";"))
    return {name.strip(): value.strip() for name, _, value in pairs}


def _has_no_box(element: Element, style: dict[str, str]) -> bool:
    if "display" in style:
        return style["display"] == "none"
    return (element.attr("hidden", "until-found") or "").lower() != "until-found"


def _is_gone(element: Element, style: dict[str, str]) -> bool:
    if _has_no_box(element, style):
        return True
    if any(_FAR_OFF.fullmatch(style.get(side, "")) for side in ("left", "top", "text-indent")):
        return style.get("position") in ("absolute", "fixed") or "text-indent" in style
    if _ZERO.fullmatch(style.get("opacity", "")):
        return not _fades_in(element, style)
    is_flat = any(
        _ZERO.fullmatch(style.get(size, "")) for size in ("width", "height", "max-height")
    )
    # With padding, a box of no height is the old way to keep a video's proportions.
    return is_flat and style.get("overflow") == "hidden" and "padding-bottom" not in style


def _fades_in(element: Element, style: dict[str, str]) -> bool:
    """Much of a page may start transparent, for an animation that scrolling sets off."""
    return (
        any(word in name for name in style for word in _ANIMATING)
        or any(name.startswith("data-") for name in element.attrs)
        or bool(names_of(element).strip())
    )


def _cause_of_invisibility(style: dict[str, str]) -> str:
    """The property, if any, that hides the text. An element inside may set it back."""
    if style.get("visibility") in ("hidden", "collapse"):
        return "visibility"
    if any(
        _ZERO.fullmatch(style.get(name, "").partition(" ")[0]) for name in ("font-size", "font")
    ):
        return "font-size"
    is_transparent = _TRANSPARENT.fullmatch(style.get("color", ""))
    is_painted_otherwise = any(name.endswith(("background-clip", "stroke")) for name in style)
    return "color" if is_transparent and not is_painted_otherwise else ""


def _remove_invisible_text(element: Element, cause: str) -> None:
    pending = list(element.children)
    while pending:
        node = pending.pop()
        if isinstance(node, Text):
            node.data = " " if node.data.isspace() else ""
        elif isinstance(node, Element) and cause not in _declarations(node.attr("style") or ""):
            if node.tag == "img" and cause == "visibility":
                node.extract()
            pending += node.children


def _curtains(body: Element) -> set[Element]:
    """The boxes around the page's own content. A page that hides one of these does so only until
    it has loaded. They have its one <main>, all its top headings, or nearly all its text."""
    curtains: set[Element] = set()
    for landmarks in body.select("main"), body.select("h1"):
        if landmarks:
            first, last = ({each, *each.ancestors} for each in (landmarks[0], landmarks[-1]))
            curtains.update(box for box in first & last if isinstance(box, Element))
    for box in outermost(body, 'div[style*="none"]:has(h2, h3):has(a[href])')[:_MOST_CURTAINS]:
        if len(box.text) > _LEAST_CONTENT and text_length(box) > 0.8 * text_length(body):
            curtains.add(box)
    return {box for box in curtains if box.tag != "h1"}


def _ids_that_clicks_open(body: Element) -> set[str]:
    return {
        name.lstrip("#")
        for opener in body.select(_OPENERS)
        for attribute in ("aria-controls", "data-target", "data-bs-target", "href")
        for name in (opener.attr(attribute) or "").split()
    }


def _is_panel(element: Element, opened: set[str]) -> bool:
    role = element.attr("role")
    if role in ("dialog", "alertdialog", "menu", "listbox", "tooltip"):
        return False
    return (
        role == "tabpanel"
        or element.attr("id") in opened
        or (role == "region" and element.attr("aria-labelledby") is not None)
        or bool(_PANEL_NAME.search(names_of(element)))
    )


def _hidden_by_sheets(page: Document, body: Element) -> Iterator[tuple[Element, bool]]:
    """Those that a <style> hides by one class or id, unless any other rule may show them.
    With each comes whether it still takes up its place."""
    sheets = page.select('style:not(noscript *):is(:not([media]), [media="all"], [media="screen"])')
    css = "".join(sheet.text for sheet in sheets)
    hiding, without_box, showing = _names_in_rules(css)
    if not hiding:
        return
    for element in body.select("[class], [id]"):
        names = {f".{name}" for name in (element.attr("class") or "").split()}
        names |= {f"#{element.attr('id')}", element.tag}
        is_set_inline = "display" in (element.attr("style") or "")
        if names & hiding and not names & showing and not is_set_inline:
            yield element, not names & without_box


def _names_in_rules(css: str) -> tuple[set[str], set[str], set[str]]:
    """The classes and ids that always hide, those of them that do so by `display: none`, and the
    classes, ids and tags that may show."""
    hiding: set[str] = set()
    without_box: set[str] = set()
    showing: set[str] = set()
    around: list[str] = []  # the selector, and before it any conditions such as @media
    for text, brace in _CSS_PIECE.findall(_CSS_COMMENT.sub("", css)):
        if brace == "{":
            around.append(text.rpartition(";")[2])
        elif around:
            selectors = around.pop()
            if "display" not in text and "visibility" not in text:
                continue
            style = _declarations(text)
            hides = style.get("display") == "none" or style.get("visibility") == "hidden"
            for selector in filter(None, map(str.strip, selectors.split(","))):
                if hides and not around and _CSS_NAME.fullmatch(selector):
                    hiding.add(selector)
                    if style.get("display") == "none":
                        without_box.add(selector)
                elif not hides and not selector.isalnum():  # a lone tag loses against a class
                    subject = re.split(r"[\s>+~]", selector)[-1]
                    names = _CSS_NAME.findall(subject) or [subject.partition(":")[0]]
                    showing.update(name.replace("\\", "") for name in names)
    return hiding, without_box, showing


def _remove_script_notices(body: Element) -> None:
    """Other <noscript> stays: some forums have all their posts there."""
    for fallback in body.select("noscript"):
        if has_text(fallback):
            is_short = text_length(fallback) <= _LONGEST_NOTICE
            if is_short and "javascript" in fallback.text.lower():
                fallback.extract()
        elif fallback.matches("img + noscript, :has(iframe)"):  # a lazy image's twin, or a tracker
            fallback.extract()
