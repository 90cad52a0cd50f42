"""`mhs crawl` beside wget2, `mhs check` beside lychee, and the memory of a very large crawl.

The site is a copy of Debian's Python docs in which links to other hosts have lost their address.
Each contender is timed as a whole command, start-up included.
"""

import compileall
from importlib.util import find_spec

from benchmarks.crawl.checking import checking_docs, checking_markdown
from benchmarks.crawl.common import publish_docs
from benchmarks.crawl.crawling import compress_beside, crawling
from benchmarks.crawl.large import PAGES, large_site
from benchmarks.crawl.offline import copying
from benchmarks.nginx import nginx

CASES = "docs", "offline", "check", "markdown", "large"


def run(args, work):
    rounds = args.rounds or 3
    # pip does this for an ordinary install, but not for an editable one.
    compileall.compile_dir(find_spec("mhs").submodule_search_locations[0], quiet=1)
    cases = args.cases or CASES
    if "docs" in cases:
        site = publish_docs(work)
        compress_beside(site)
        yield crawling(work / "link", site, rounds, is_shaped=True)
        yield crawling(work / "loopback", site, rounds, is_shaped=False)
    if "offline" in cases:
        with nginx(work / "offline") as origin:
            publish_docs(origin.root)
            yield copying(work, origin, rounds)
    if "check" in cases:
        with nginx(work / "check") as origin:
            yield checking_docs(work, origin, publish_docs(origin.root), rounds)
    if "markdown" in cases:
        yield checking_markdown(work, rounds)
    if "large" in cases:
        with nginx(work / "nginx-large") as origin:
            yield large_site(work, origin, PAGES * args.scale)
