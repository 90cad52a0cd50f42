"""The site behind the stored output folders, and how they were made.

folders-v1.tar.gz holds what version 1.0.0 left when it was killed in the middle of this site, once
for each format. To keep another release's, run this with that release installed:

    python -m tests.released.folders tests/released/folders-NAME.tar.gz

File names and ids hold the URL's port, which must so be the same in every run. Hence the site is
served as a proxy, on any free port, and nothing connects to the address in its URLs.
"""

import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.released.commands import command
from tests.support import Origin, wait_for
from tests.support.routes import serve_file

SITE = "http://127.0.0.1:8000"
_PATHS = ["/a/b.html", "/caf%C3%A9.txt", "/README", "/conf.d/a.conf", "/a/", "/f.php?id=1"]
FINISHED = {SITE + path: f"the page at {path}".encode() for path in [*_PATHS, "/..%2Fx.txt"]}
FAILED = f"{SITE}/late.txt"
PARTIAL = f"{SITE}/large.bin"
PAGES = FINISHED | {FAILED: b"here at last", PARTIAL: b"0123456789" * 100_000}
_SENT_OF_PARTIAL = 600_000
FORMATS = ["files", "warc"]


def serve(exchange):
    serve_file(exchange, PAGES[exchange.target])


def fetch_arguments(proxy, folder, format):
    return ["fetch", "--proxy", proxy.url(""), "-o", folder, "--format", format, *PAGES]


def _serve_in_part(exchange):
    if exchange.target == FAILED:
        return exchange.reply(404)
    if exchange.target == PARTIAL:
        body = PAGES[PARTIAL]
        exchange.query |= {"gate": "0", "after": _SENT_OF_PARTIAL}
        return serve_file(exchange, body)
    return serve(exchange)


def _make_folder(folder, format):
    def all_is_stored():
        sizes = [path.stat().st_size for path in folder.glob(".mhs/parts/*/*")]
        manifest = folder / "manifest.jsonl"
        return (
            max(sizes, default=0) > _SENT_OF_PARTIAL / 2
            and manifest.read_text().count("\n") == len(PAGES) - 1
        )

    with Origin() as proxy:
        proxy.gate()
        proxy.route(f"{SITE}/*", _serve_in_part)
        with subprocess.Popen(command("mhs", *fetch_arguments(proxy, folder, format))) as process:
            try:
                wait_for(all_is_stored)
            finally:
                process.kill()


def _without_owner(member):
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(sys.argv[1], "w:gz") as archive:
        for name in FORMATS:
            _make_folder(Path(scratch, name), name)
            archive.add(Path(scratch, name), name, filter=_without_owner)
