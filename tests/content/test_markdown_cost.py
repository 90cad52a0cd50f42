"""Pages whose cost would grow faster than their size if they were converted carelessly."""

import subprocess
import sys

import pytest

# The kernel's limits count this process's own CPU time, so a loaded machine doesn't matter.
# Linear work needs a tenth of them, and quadratic work many times more.
CONVERT = """
import resource, sys
from mhs.content.markdown import page_markdown
resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
resource.setrlimit(resource.RLIMIT_DATA, (300 << 20, 300 << 20))
page = page_markdown(sys.stdin.buffer.read(), "text/html", "http://site.test/", anchors=True)
print(page.markdown.count("word"))
"""
MANY = 20_000
PAGES = {
    "nested shadow roots": (
        "<div><template shadowrootmode=open>" * 200 + "<p>word of a text" * MANY,
        MANY,
    ),
    "links in a code block": (
        "<pre>" + "".join(f"<a href=/{number}>word</a>\n" for number in range(2 * MANY)),
        4 * MANY,
    ),
    "cells that span everything": ("<table>" + "<tr><td colspan=999 rowspan=0>word" * MANY, MANY),
    "one long row over short ones": ("<table>" + "<td>word" * MANY + "<tr><td>x" * MANY, MANY),
    "terms of one definition": ("".join(f"<dt id={n}>word" for n in range(MANY)), MANY),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PAGES)
def test_cost_is_linear(name):
    html, words = PAGES[name]
    run = subprocess.run(
        [sys.executable, "-c", CONVERT], input=html.encode(), capture_output=True, check=True
    )
    assert int(run.stdout) == words
