"""The links and anchors of Markdown are those that GitHub shows."""

import pytest

from mhs.content.markdown_links import markdown_links

BASE = "http://h.test/"


def lines_of(text):
    return {url.removeprefix(BASE): x for url, x in markdown_links(text, BASE).lines.items()}


@pytest.mark.parametrize(
    ("text", "anchors"),
    [
        ("# Hello, World!", ["hello-world"]),
        ("## `a_b()` & *c* -- [d](e)", ["a_b--c----d"]),
        ("Über 日本語 १\n===", ["über-日本語-१"]),
        ("# 🚀 Go\n# :tada: x ![y](z)", ["-go", "tada-x-"]),
        ("# a\n# a-1\n# a\n<h2>A</h2>", ["a", "a-1", "a-2", "a-3"]),
        ("# x &amp; \\_y <kbd>Z</kbd> #", ["x--_y-z"]),
        ("> # Quoted\n\n```\n# Code\n```\n<a name=old></a><p id=New>", ["quoted", "old", "New"]),
        ("---\ntitle: x\n---\n# See https://a.test/b", ["see-httpsatestb"]),
        ("---\nWords\n---\n", ["words"]),
    ],
)
def test_anchors(text, anchors):
    assert markdown_links(text, BASE).anchors == set(anchors)


def test_each_link_has_its_line():
    text = """---
image: "[no](front)"
---
A `long
[no](span)` and [one](<a b>), [two
lines][ref] ![picture](p.png "title")
[![badge](in.svg)](out) <https://auto.test/> [no][undefined] [^1]

    [no](indented)

| a | b |
|---|---|
| [cell](c) | <script> [ref] |

<p align=center>
  <img src=raw.png> <!-- <a href=comment> -->
</p>

- (https://bare.test/__init__.py_(x)?a&amp;b). [https://text.test](t)

[Ref]: target#x
[unused]: never
[^1]: Word
[^2]: [note](n)
"""
    assert lines_of(text) == {
        "a%20b": [5],
        "target#x": [5, 13],
        "p.png": [6],
        "out": [7],
        "in.svg": [7],
        "https://auto.test/": [7],
        "c": [13],
        "raw.png": [16],
        "https://bare.test/__init__.py_(x)?a&b": [19],
        "t": [19],
        "n": [24],
    }
