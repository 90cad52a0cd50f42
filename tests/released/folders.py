"""The site behind the stored output folders, and how they were made.

folders-v1.tar.gz holds what version 1.0.0 left when it was killed in the middle of this site, once
for each format. folders-v1.1.tar.gz has the same from version 1.1.0, and also its interrupted crawl
and check, a cache folder and a cookie file. To keep another release's, run this with that release
installed:

    python -m tests.released.folders tests/released/folders-NAME.tar.gz

File names and ids hold the URL's port, which must so be the same in every run. Hence the site is
served as a proxy, on any free port, and nothing connects to the address in its URLs.
"""

import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.released.commands import command, run
from tests.support import Origin, wait_for
from tests.support.routes import serve_file

SITE = "http://127.0.0.1:8000"
_PATHS = ["/a/b.html", "/caf%C3%A9.txt", "/README", "/conf.d/a.conf", "/a/", "/f.php?id=1"]
FINISHED = {SITE + path: f"the page at {path}".encode() for path in [*_PATHS, "/..%2Fx.txt"]}
FAILED = f"{SITE}/late.txt"
PARTIAL = f"{SITE}/large.bin"
PAGES = FINISHED | {FAILED: b"here at last", PARTIAL: b"0123456789" * 100_000}
_SENT_OF_PARTIAL = 600_000
FORMATS = ["files", "warc", "markdown", "webdataset"]

# The pages of a crawl or a check, each with its links. The stored runs never got SLOW.
START, SLOW, BEHIND_SLOW = (f"{SITE}/docs/{name}" for name in ("", "slow.html", "deep.html"))
DEAD = f"{SITE}/docs/dead.html"
LINKS = {
    START: ["a.html", "slow.html"],
    f"{START}a.html": ["b.html", "dead.html"],
    f"{START}b.html": [],
    SLOW: ["deep.html"],
    BEHIND_SLOW: [],
}
# Cached with the default Accept-Encoding. The second is large enough for a body file of its own.
CACHED = {f"{SITE}/cached/small": b"a cached page", f"{SITE}/cached/large": b"0123456789" * 100_000}
_USE_CACHE = """
import sys, mhs
with mhs.embedded(cache_dir=sys.argv[1], proxy="env") as client:
    for url in sys.argv[2:]:
        page = client.fetch(url, max_age=1e9)
        print(page.cache, page.text)
"""
LOGIN = f"{SITE}/login"
COOKIES = {"session=abc": "; HttpOnly", "theme=dark": "; Path=/"}


def serve(exchange):
    url = exchange.target
    if url in PAGES:
        serve_file(exchange, PAGES[url])
    elif url in LINKS:
        page = "".join(f'<a href="{link}">link</a>' for link in LINKS[url])
        exchange.reply(200, f"<p>{page}".encode(), {"Content-Type": "text/html"})
    elif url in CACHED:
        exchange.query |= {"encoding": "gzip"} if url.endswith("small") else {}
        headers = {"Cache-Control": "max-age=60", "Vary": "Accept-Encoding", "ETag": '"1"'}
        unchanged = exchange.headers.get("if-none-match") == headers["ETag"]
        exchange.reply(*((304, b"") if unchanged else (200, CACHED[url])), headers)
    elif url == LOGIN:
        exchange.reply(200, b"in", [("Set-Cookie", "".join(pair)) for pair in COOKIES.items()])
    else:
        exchange.reply(404)


def walk_arguments(name, proxy, folder):
    return [name, "--proxy", proxy.url(""), "-o", folder, START]


def login_arguments(proxy, folder, cookie_file):
    return ["fetch", "--proxy", proxy.url(""), "-o", folder, "--cookies", cookie_file, LOGIN]


def use_cache(proxy, folder):
    """A line for each cached URL: where its answer came from, and its text."""
    # A proxy's address is part of an entry's name, unless it comes from the environment.
    env = os.environ | {"http_proxy": proxy.url(""), "no_proxy": ""}
    script = [sys.executable, "-c", _USE_CACHE, folder, *CACHED]
    return subprocess.check_output(script, env=env, cwd=folder.parent, text=True).splitlines()


def fetch_arguments(proxy, folder, format):
    return ["fetch", "--proxy", proxy.url(""), "-o", folder, "--format", format, *PAGES]


def _serve_in_part(exchange):
    if exchange.target == FAILED:
        return exchange.reply(404)
    if exchange.target == SLOW:
        return exchange.pause()
    if exchange.target == PARTIAL:
        body = PAGES[PARTIAL]
        exchange.query |= {"gate": "0", "after": _SENT_OF_PARTIAL}
        return serve_file(exchange, body)
    return serve(exchange)


def _kill_when(done, arguments):
    with subprocess.Popen(command("mhs", *arguments)) as process:
        try:
            wait_for(done)
        finally:
            process.kill()


def _count_lines(folder):
    manifest = folder / "manifest.jsonl"
    return manifest.read_text().count("\n") if manifest.exists() else 0


def _make_folder(proxy, folder, format):
    def all_is_stored():
        sizes = [path.stat().st_size for path in folder.glob(".mhs/parts/*/*")]
        has_part = max(sizes, default=0) > _SENT_OF_PARTIAL / 2
        return has_part and _count_lines(folder) == len(PAGES) - 1

    _kill_when(all_is_stored, fetch_arguments(proxy, folder, format))


def _make_walk(proxy, folder):
    """A crawl or a check, as the folder's name says, that has all but SLOW and BEHIND_SLOW."""
    _kill_when(lambda: _count_lines(folder) == 4, walk_arguments(folder.name, proxy, folder))


def _make_all(root):
    with Origin() as proxy:
        proxy.gate()
        proxy.route(f"{SITE}/*", _serve_in_part)
        for format in FORMATS:
            _make_folder(proxy, root / format, format)
        for name in "crawl", "check":
            _make_walk(proxy, root / name)
        use_cache(proxy, root / "cache")
        run("mhs", *login_arguments(proxy, root / "login", root / "cookies.txt"))


def without_owner(member):
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(sys.argv[1], "w:gz") as archive:
        _make_all(Path(scratch))
        for path in sorted(Path(scratch).iterdir()):
            archive.add(path, path.name, filter=without_owner)
