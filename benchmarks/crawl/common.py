"""The copy of the Python docs, and timing a whole command."""

import json
import re
import shutil
import sys
from pathlib import Path
from statistics import median
from urllib.parse import unquote

from benchmarks.processes import Meter, Usage, await_exit, spawn
from benchmarks.report import BenchmarkError, megabytes

MHS = Path(sys.executable).with_name("mhs")
_OUTSIDE = re.compile(rb"""\b(?:href|src|action)=["'](?:[a-zA-Z][a-zA-Z0-9+.-]*:|//)[^"'>]*["']""")
_FROM_ROOT = re.compile(rb'\bhref="/[^"]*"')


def publish_docs(root):
    found = sorted(Path("/usr/share/doc").glob("python3*/html/library/index.html"))
    if not found:
        raise BenchmarkError(
            "the Python docs are not installed; on Debian: apt install python3-doc"
        )
    site = root / "docs"
    shutil.copytree(found[0].parent.parent, site, ignore_dangling_symlinks=True)
    for page in list(site.rglob("*.html.gz")):  # Debian ships one page only compressed
        page.unlink()
    for page in site.rglob("*.html"):
        page.write_bytes(_FROM_ROOT.sub(b"", _OUTSIDE.sub(b"", page.read_bytes())))
    return site


def timed(command, statuses, **popen):
    """Like `measure`, for a command whose exit status tells of dead links."""
    with spawn(command, **popen) as child:
        with Meter(child.pid) as meter:
            await_exit(child)
        if child.wait() not in statuses:
            raise BenchmarkError(f"{child.args[0]} exited with {child.returncode}")
    return meter.usage


def medians(usages):
    return {name: Usage(*map(median, zip(*each, strict=True))) for name, each in usages.items()}


def figures(usage):
    return f"{usage.seconds:.2f} s", f"{usage.cpu:.2f} s", megabytes(usage.memory)


def lines_of(folder):
    with (folder / "manifest.jsonl").open() as manifest:
        yield from map(json.loads, manifest)


def site_path(address):
    return unquote(address.rpartition("/docs/")[2].partition("?")[0])
