"""Copy a site, and open the copy in Chromium. test_offline_browser.py runs this, with no network.

Arguments: the site's folder, a folder to work in, and the links to click one after another.
It prints what the browser saw, as JSON.
"""

import json
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.frontends.http.test_page import QUIET
from tests.support import require


class Site(ThreadingHTTPServer):
    request_queue_size = 100


def copy(site, work):
    with Site(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        command = [sys.executable, "-m", "mhs.cli.main", "crawl", "--format=offline", "--depth=2"]
        # The rest of the Python docs would only take longer.
        command += ["--exclude=/(library|c-api|whatsnew)/(?!index|hashlib)|genindex"]
        start = f"http://127.0.0.1:{server.server_port}/"
        subprocess.run([*command, start, "-o", work / "copy"], check=False)
        server.shutdown()
    return (work / "copy").rename(work / "moved copy")


def browse(folder, links):
    seen = {"titles": [], "loaded": [], "failed": []}

    def note(kind, request):
        if request.resource_type in ("stylesheet", "font", "image"):
            seen[kind].append(request.url)

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(
            executable_path=require("chromium"), args=QUIET
        ).new_page()
        page.on("requestfinished", partial(note, "loaded"))
        page.on("requestfailed", partial(note, "failed"))
        page.goto((folder / "index.html").as_uri(), wait_until="commit")
        page.wait_for_url("**/127.0.0.1*/**")
        for link in [*links, None]:
            page.evaluate("document.fonts.ready")
            seen["titles"].append(page.title())
            if link:
                with page.expect_navigation():
                    page.get_by_role("link", name=link).first.click()
    return seen


if __name__ == "__main__":
    print(json.dumps(browse(copy(sys.argv[1], Path(sys.argv[2])), sys.argv[3:])))
