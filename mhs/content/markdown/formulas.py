"""Each formula once, as TeX between dollar signs.

Libraries send a formula two or three times: as TeX, as MathML, and as a picture of spans.
"""

import re

from turbohtml import Element, Text

from mhs.content.markdown.characters import one_line
from mhs.content.markdown.tree import outermost

TAG = "mhs-formula"

_TEX_SCRIPT = 'script[type^="math/tex" i]'  # MathJax 2, which puts its renderings before it
_RENDERINGS = '[class^="MathJax"], .mjx-chtml'
# KaTeX, MathJax 3 and 2, MediaWiki, Sphinx and Pandoc, MkDocs, WordPress, and plain MathML.
_FORMULAS = (
    ".katex-display, .katex, mjx-container, .MathJax, .MathJax_CHTML, .MathJax_SVG, "
    ".mwe-math-element, .math, .arithmatex, img.latex, math"
)
_MAY_BE_FORMULAS = 'math, [class*="math" i], [class*="atex"]'  # a quicker search, for all pages
_AS_BLOCK = '.katex-display, div, [display="block"], [display="true"], [type*="mode=display"]'
_DELIMITED = re.compile(r"\\\((.*)\\\)|\\\[(.*)\\\]|\$\$(.*)\$\$", re.DOTALL)
_STYLE_WRAPPER = re.compile(r"\{\\(?:display|text)style (.*)\}")
_LIKE_MARKUP = re.compile(r"<(?=\S)|\](?=\()|`(?=`)")  # a space after these means nothing to TeX

# By tag, with a place for each child.
_TEMPLATES = {
    "mfrac": r"\frac{{{0}}}{{{1}}}",
    "mroot": r"\sqrt[{1}]{{{0}}}",
    "msup": "{0}^{{{1}}}",
    "msub": "{0}_{{{1}}}",
    "msubsup": "{0}_{{{1}}}^{{{2}}}",
    "mover": r"\overset{{{1}}}{{{0}}}",
    "munder": r"\underset{{{1}}}{{{0}}}",
    "munderover": "{0}_{{{1}}}^{{{2}}}",
    "semantics": "{0}",
    "maction": "{0}",
    "mphantom": "",
    "mspace": " ",
}


def replace_formulas(body: Element) -> None:
    for script in [each for each in body.iter_elements("script") if each.matches(_TEX_SCRIPT)]:
        while isinstance(before := script.previous_sibling, Element) and before.matches(
            _RENDERINGS
        ):
            before.extract()
        _replace(script, script.text)
    if not body.select_one(_MAY_BE_FORMULAS):
        return
    for formula in outermost(body, _FORMULAS):
        if tex := _tex_of(formula):
            _replace(formula, tex)
        else:  # the class meant something else, but there may be formulas inside
            for math in outermost(formula, "math"):
                _replace(math, _tex_of_mathml(math))


def write_formula(formula: Element, _content: str) -> str:
    """Markdown's escapes would spoil TeX, so it is made harmless in TeX's own way."""
    tex = _LIKE_MARKUP.sub(r"\g<0> ", formula.text)
    if formula.closest("td, th"):
        tex = tex.replace(r"\|", r"\Vert ").replace("|", r"\vert ")
    dollars = "$$" if formula.attr("display") else "$"
    return f"{dollars}{tex}{dollars}" if tex else ""


def _replace(element: Element, tex: str) -> None:
    tex = one_line(tex)
    if wrapped := _STYLE_WRAPPER.fullmatch(tex):
        tex = wrapped[1].strip()
    is_block = element.matches(_AS_BLOCK)
    formula = Element(TAG, {"display": "block"} if is_block else None, [Text(tex)])
    # The attributes stay, since they may hide the formula or be a fragment's place.
    element.replace_with(Element("div" if is_block else "span", element.attrs.copy(), [formula]))


def _tex_of(formula: Element) -> str:
    if formula.tag == "math":
        return _tex_of_mathml(formula)
    if formula.tag == "img":
        return formula.attr("alt") or ""
    if formula.matches(".math, .arithmatex"):  # these may hold more than one formula
        delimited = _DELIMITED.fullmatch(formula.text.strip())
        return "".join(filter(None, delimited.groups())) if delimited else ""
    math = formula.select_one("math")
    return _tex_of_mathml(math) if math else ""


def _tex_of_mathml(math: Element) -> str:
    source = math.select_one('annotation[encoding*="tex" i]:not([encoding^="text/" i])')
    if tex := (source.text if source else math.attr("alttext")):
        return tex
    done: dict[Element, str] = {}
    for element in reversed(list(math.iter_elements(include_self=True))):  # children come first
        parts = [
            done.pop(child) if isinstance(child, Element) else child.text.strip()
            for child in element.children
            if isinstance(child, Element) or (isinstance(child, Text) and child.data.strip())
        ]
        done[element] = _tex_of_element(element, parts)
    return done[math]


def _tex_of_element(element: Element, parts: list[str]) -> str:
    tag = element.tag
    if tag in _TEMPLATES:
        if tag.startswith("msu") and parts and len(parts[0]) > 1 and not parts[0].isdigit():
            parts[0] = f"{{{parts[0]}}}"
        is_binomial = tag == "mfrac" and element.attr("linethickness") in ("0", "0px", "0pt")
        template = r"{{{0} \atop {1}}}" if is_binomial else _TEMPLATES[tag]
        return template.format(*parts, "", "", "")
    if tag == "msqrt":
        return rf"\sqrt{{{' '.join(parts)}}}"
    if tag == "mfenced":
        return f"{element.attr('open', '(')}{', '.join(parts)}{element.attr('close', ')')}"
    if tag == "mtable":
        return r"\begin{matrix} " + r" \\ ".join(parts) + r" \end{matrix}"
    return (" & " if tag == "mtr" else " ").join(filter(None, parts))
