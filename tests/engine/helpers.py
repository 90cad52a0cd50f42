import json
import os
import subprocess
import sys
import textwrap

from tests.support import ROOT
from tests.support.helpers import PATIENCE


def echoed(page):
    """What the origin's /echo route saw."""
    assert page.ok, page.message
    return json.loads(page.body)


def raw(origin, data, path="/raw"):
    """The URL of a page that is these bytes on the wire, after which the connection closes."""

    def answer(exchange):
        exchange.send(data)
        exchange.close()

    return origin.route(path, answer)


def errors(pages):
    return [(page.error, page.message) for page in pages if not page.ok]


def run_script(source, *arguments, env=None):
    """Run Python in a process of its own, for what would harm this one. Gives its JSON output."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=ROOT,
        env=os.environ | (env or {}),
        timeout=PATIENCE,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)
