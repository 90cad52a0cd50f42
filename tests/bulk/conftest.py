import contextlib
import hashlib
import io
import json
import subprocess
import sys
import time
from unittest import mock

import pytest

from mhs.bulk.formats import format_class
from mhs.bulk.formats.base import FetchedPage
from mhs.bulk.manifest import Manifest
from mhs.bulk.model import Settings
from mhs.bulk.processors.base import Extracts, ReceivedBody
from mhs.bulk.record import to_line
from mhs.bulk.repair import repair_shards
from mhs.bulk.storage.folder import FolderStorage
from mhs.bulk.workers.records import examine
from mhs.cli import running
from mhs.cli.main import main
from tests.support.helpers import PATIENCE, wait_for
from tests.support.routes import serve_file


def run_here(*arguments):
    """Run an mhs command in this process. Gives its exit status, stdout and stderr."""
    stdout, stderr = io.StringIO(), io.StringIO()
    with (
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
        mock.patch.object(running, "tune_collector"),
    ):
        try:
            ended = main(list(map(str, arguments)))
        except SystemExit as usage:
            ended = usage.code
    return ended, stdout.getvalue(), stderr.getvalue()


def open_format(name, folder):
    return format_class(name)(Settings(str(folder), name), FolderStorage(str(folder)))


def put_page(output, item, result, data, file="", **fields):
    """Give a body to a format. Gives its line of the manifest."""
    record = examine(item, result, data).replace(**fields)
    body = ReceivedBody(
        result.final_url, result.head, b"" if file else data, file, ended_at=time.time()
    )
    output.put(FetchedPage(item, result, body, record), Extracts())
    return json.loads(to_line(record))


def repair_listing(folder, lines):
    """Repair the folder's shards as a run would whose manifest has these lines. Gives its lines."""
    (folder / "manifest.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    with contextlib.closing(Manifest(str(folder))) as manifest:
        repair_shards(FolderStorage(str(folder)), manifest)
        return [json.loads(to_line(record)) for record in manifest.current()]


def html(origin, path, *links, body="", headers=()):
    """Serve a page with these links, as a static server would. Gives its URL."""
    text = body + "".join(f'<a href="{link}">link</a>' for link in links)
    return serve(origin, path, text, "text/html", headers)


def serve(origin, path, text, content_type, headers=()):
    def answer(exchange):
        if headers:
            return exchange.reply(200, text, {"Content-Type": content_type, **headers})
        exchange.query["type"] = content_type
        return serve_file(exchange, text.encode())

    return origin.route(path, answer)


def redirect(origin, path, target, status=301):
    return origin.page(path, "", status, {"Location": target})


def overlapping(origin, count, seconds):
    """A slow page that is sure to be asked for `count` times at once, if the client allows it.

    The first six requests are not held, since a gentle start needs their answers.
    """

    def answer(exchange):
        if exchange not in origin.requests[:6]:
            wait_for(lambda: origin.peak >= count, message=f"{count} requests at once")
        exchange.pause(seconds)
        exchange.reply(200, "ok")

    return origin.route("/overlapping", answer)


def targets(origin):
    """What the origin was asked for since the last call, apart from robots.txt."""
    asked = sorted(x.target for x in origin.requests if x.target != "/robots.txt")
    origin.requests.clear()
    return asked


class Fetch:
    """Runs `mhs fetch`, or its like, into one folder, and reads what it leaves there."""

    def __init__(self, home, stack, command="fetch"):
        self.command = command
        self.home = home
        self.folder = home / "out"
        self._stack = stack

    def start(self, *arguments, prefix=(), **popen):
        command = [*prefix, sys.executable, "-W", "error", "-m", "mhs.cli.main", self.command]
        command += ["-o", self.folder, *arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(list(map(str, command)), text=True, **(pipes | popen))
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    def finish(self, process, status=0, stdin=None):
        """Wait for the process to end with that status. Gives what it wrote to stderr."""
        stdout, stderr = process.communicate(stdin, timeout=4 * PATIENCE)
        assert (process.returncode, stdout or "") == (status, ""), stderr
        assert "Traceback" not in (stderr or "")
        return stderr

    def __call__(self, *arguments, status=0, stdin=None, **popen):
        return self.finish(self.start(*arguments, **popen), status, stdin)

    def here(self, *arguments, status=0):
        """The same in this process, which is quicker. Gives what it wrote to stderr."""
        ended, stdout, stderr = run_here(self.command, "-o", self.folder, *arguments)
        assert (ended, stdout) == (status, ""), stderr
        return stderr

    def list(self, lines, name="list.txt"):
        """Write a list, in which objects become JSON. Gives the arguments that read it."""
        texts = (line if isinstance(line, str) else json.dumps(line) for line in lines)
        (self.home / name).write_text("".join(f"{text}\n" for text in texts), encoding="utf-8")
        return "-i", self.home / name

    @property
    def manifest(self):
        """The records by URL. Each line must be JSON, and no URL may have two."""
        lines = (self.folder / "manifest.jsonl").read_text().splitlines()
        records = {record["url"]: record for record in map(json.loads, lines)}
        assert len(records) == len(lines)
        return records

    def wait_for_lines(self, count):
        path = self.folder / "manifest.jsonl"
        wait_for(lambda: path.exists() and path.read_bytes().count(b"\n") >= count)

    def wait_for_part(self, size):
        def is_there():
            # The run renames a part's record, which may so be listed and then be gone.
            with contextlib.suppress(FileNotFoundError):
                return any(x.stat().st_size >= size for x in self.folder.glob(".mhs/parts/*/*"))

        wait_for(is_there)

    def body(self, url):
        return self.body_of(self.manifest[url])

    def body_of(self, record):
        """The record's file, which must be as the record says."""
        assert (record["state"], record["error"]) == ("received", None), record
        data = (self.folder / record["path"]).read_bytes()
        assert (record["size"], record["sha256"]) == (len(data), hashlib.sha256(data).hexdigest())
        return data

    @property
    def bodies(self):
        return {url: self.body_of(record) for url, record in self.manifest.items()}

    @property
    def files(self):
        """All but the manifest, hidden ones included."""
        paths = (path for path in self.folder.rglob("*") if path.is_file())
        return {str(path.relative_to(self.folder)) for path in paths} - {"manifest.jsonl"}


@pytest.fixture
def fetch(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Fetch(tmp_path, stack)


@pytest.fixture
def crawl(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Fetch(tmp_path, stack, "crawl")


@pytest.fixture(params=["embedded", "server", "robots"])
def where(request):
    """The arguments for each way in which one machine can fetch and follow redirects."""
    if request.param == "server":
        return ["--server", f"127.0.0.1:{request.getfixturevalue('server').user_port}"]
    return ["--robots"] if request.param == "robots" else []
