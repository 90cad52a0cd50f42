import json
import os
import subprocess
import sys
import textwrap
import time

from mhs.config import Config
from mhs.engine.channel import OwnedChannel
from mhs.engine.engine import Engine
from mhs.net.loop import Loop
from tests.support import ROOT, wait_for
from tests.support.helpers import PATIENCE


def reraise(error):
    raise error


class Rig:
    """An engine with nothing around it, whose loop runs only when the test says so."""

    def __init__(self, **settings):
        config = Config().overridden(settings)
        self.loop = Loop(config.engine.selector)
        self.engine = Engine(self.loop, config)
        self.results = {}

    def channel(self):
        return OwnedChannel(self.engine, reraise)

    def keep(self, tag, result, body):
        """An `on_done`."""
        result.body = result.body if body is None else bytes(body)
        self.results[tag] = result

    def run_until(self, condition):
        end = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < end, "the engine never gets there"
            self.loop.run_once(0.01)

    def wait_for(self, job):
        self.run_until(lambda: job.tag in self.results)
        return self.results.pop(job.tag)

    def close(self):
        self.engine.close()
        self.loop.close()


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


def once_full(origin, count, seconds=0.01):
    """The URL of a page that is held until `count` requests have been open at once.

    Each then takes `seconds`, in which one too many would show in `origin.peak`.
    """

    def answer(exchange):
        wait_for(lambda: origin.peak >= count)
        exchange.pause(seconds)
        exchange.reply(200, "ok")

    return origin.route("/full", answer)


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


def held(origin, headers=(), status=200):
    """A page whose first request waits at a gate. Each answer's body is its number."""
    gate = origin.gate()

    def answer(exchange):
        number = len(origin.seen("/held"))
        if number == 1:
            gate.hold(exchange)
        exchange.reply(status, b"%d" % number, headers)

    return gate, origin.route("/held", answer)
