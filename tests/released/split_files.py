"""How split-files-v1.1.tar.gz was made: what version 1.1.0 left of a file in two ranges.

It was killed once in `mhs fetch --split`, and once in the Python client's `download`. To keep
another release's, run this with that release installed:

    python -m tests.released.split_files tests/released/split-files-NAME.tar.gz

As in folders.py, the file is served as by a proxy, so that its URL is the same in every run.
"""

import json
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.released.commands import command
from tests.released.folders import without_owner
from tests.support import Origin, wait_for
from tests.support.routes import serve_file

URL = "http://127.0.0.1:8000/large.bin"
BODY = bytes(range(251)) * 12_000  # a range that is written in the wrong place shows
_SENT_OF_A_RANGE = 300_000


def fetch_command(proxy, folder, *more):
    return command("mhs", "fetch", "--proxy", proxy.url(""), "-o", folder, URL, *more)


def download_command(proxy, folder, split=2):
    call = f"download({URL!r}, {str(folder / 'large.bin')!r}, split={split}).raise_for_status()"
    return [sys.executable, "-c", f"import mhs; mhs.embedded(proxy={proxy.url('')!r}).{call}"]


def saved_ranges(folder):
    records = list(folder.glob(".*/**/*.json"))
    return json.loads(records[0].read_text())["ranges"] if records else []


def _serve_in_part(exchange):
    exchange.query |= {"fault": "stall", "after": _SENT_OF_A_RANGE}
    serve_file(exchange, BODY)


def _interrupt(arguments, folder):
    folder.mkdir()
    with subprocess.Popen(arguments) as process:
        try:
            wait_for(lambda: len(saved_ranges(folder)) > 1)
        finally:
            process.kill()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Origin() as proxy:
        proxy.route(URL, _serve_in_part)
        fetched, downloaded = Path(scratch, "fetch"), Path(scratch, "download")
        _interrupt(fetch_command(proxy, fetched, "--split=2"), fetched)
        _interrupt(download_command(proxy, downloaded), downloaded)
        with tarfile.open(sys.argv[1], "w:gz") as archive:
            for folder in fetched, downloaded:
                archive.add(folder, folder.name, filter=without_owner)
