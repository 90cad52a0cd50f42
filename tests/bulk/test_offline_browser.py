"""Offline copies of real sites open from file:// in Chromium, with their styles and images."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.helpers import ROOT, missing, private_network, require

pytestmark = pytest.mark.slow

MKDOCS_CONFIG = """
site_name: Manual
site_url: http://site.test/
theme: {name: material, font: false}
extra_css: ["extra.css?v=1"]
"""
MKDOCS_FILES = {
    "index.md": "# Start\n\n[Go on](guide/setup.md#steps)",
    "guide/setup.md": "# Setup\n\n## Steps\n\n![A picture](../picture.svg) [Go back](../index.md)",
    "picture.svg": '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>',
    "extra.css": "@font-face {font-family: own; src: url(/own.ttf?v=2)} h1 {font-family: own}",
}


def open_copy(site, work, *links):
    """The pages' titles, and all the URLs of the styles, fonts and images that they loaded."""
    require("chromium")
    command = [*private_network(), sys.executable, "-m", "tests.bulk.browse_copy", site, work]
    done = subprocess.run([*command, *links], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    seen = json.loads(done.stdout)
    assert seen["failed"] == []
    return seen["titles"], " ".join(seen["loaded"])


def test_the_python_docs(tmp_path):
    found = sorted(Path("/usr/share/doc").glob("python3*/html/library/hashlib.html"))
    if not found:
        missing("the Python docs are not installed")
    titles, loaded = open_copy(found[0].parents[1], tmp_path, "Library Reference", "hashlib —")
    assert titles[2].startswith("hashlib — Secure hashes")
    assert all(name in loaded for name in ("pydoctheme", "basic.css", "py.svg", "blake2-tree.png"))


def test_a_site_of_mkdocs_material(tmp_path):
    (tmp_path / "docs/guide").mkdir(parents=True)
    (tmp_path / "mkdocs.yml").write_text(MKDOCS_CONFIG)
    for name, text in MKDOCS_FILES.items():
        (tmp_path / "docs" / name).write_text(text)
    font = next(Path("/usr/share/fonts").rglob("*.ttf"), None) or missing("no font is installed")
    (tmp_path / "docs/own.ttf").write_bytes(font.read_bytes())
    subprocess.run([require("mkdocs"), "build", "-q"], cwd=tmp_path, check=True)
    titles, loaded = open_copy(tmp_path / "site", tmp_path, "Go on", "Go back")
    assert titles == ["Manual", "Setup - Manual", "Manual"]
    assert all(name in loaded for name in ("stylesheets/main", "extra@v=1", "own@v=2", "picture"))
