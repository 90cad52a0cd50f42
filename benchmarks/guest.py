"""How the default settings treat sites that are weak, slow or metered, and what that costs."""

import math
import subprocess
import tempfile
from contextlib import ExitStack
from statistics import fmean, median
from typing import NamedTuple

from benchmarks import guest_sites as sites
from benchmarks.checkout import THIS
from benchmarks.processes import measure, worker
from benchmarks.report import BenchmarkError, Table
from benchmarks.server import mhs_server

CASES = "weak", "slowing", "strong", "api"
ROUNDS = 3
PAGES, STRONG_PAGES = 300, 1000
PROGRAMS, CALLS_OF_A_PROGRAM, CALLS_AT_ONCE = 3, 20, 4
_COLUMNS = "Command", "Time", "Refused", "Mean at once"
_AT_FOUR = f"--per-host={sites.WEAK_AT_ONCE}"


class Visit(NamedTuple):
    seconds: float
    refused: float  # the share of the requests
    at_once: float


def run(args, work):
    rounds, pages = args.rounds or ROUNDS, max(2, round(PAGES * args.scale))
    chosen = args.cases or CASES
    if "weak" in chosen:
        yield _weak(work, rounds, pages)
    if "slowing" in chosen:
        yield _slowing(work, rounds, pages)
    if "strong" in chosen:
        yield _strong(work, rounds, max(2, round(STRONG_PAGES * args.scale)))
    if "api" in chosen:
        yield _api(work, rounds)


def _visit(work, site, command, *flags):
    """The command must exit with 0, so it has every page and has found no dead link."""
    with sites.serving(site) as base, tempfile.TemporaryDirectory(dir=work) as folder:
        output = ["-o", folder] if command == "crawl" else []
        line = [*THIS.command("mhs"), command, f"{base}/0", "-q", *output, *flags]
        usage = measure(line, stdout=subprocess.DEVNULL)
    if len(site.served) != site.pages:
        raise BenchmarkError(f"{command} got {len(site.served)} of {site.pages} pages")
    return Visit(usage.seconds, len(site.refusals) / len(site.loads), fmean(site.loads))


def _compare(table, work, rounds, make_site, *commands):
    """Gives the medians for each command, and puts them into the table."""
    visits = [
        [_visit(work, make_site(), *each.split()) for each in commands] for _ in range(rounds)
    ]
    medians = [Visit(*map(median, zip(*own, strict=True))) for own in zip(*visits, strict=True)]
    for command, (seconds, refused, at_once) in zip(commands, medians, strict=True):
        table.row(f"`{command}`", f"{seconds:.2f} s", f"{refused:.1%}", f"{at_once:.1f}")
    return medians


def _weak(work, rounds, pages):
    caption = f"{pages} pages of 50 ms. It answers 503 above {sites.WEAK_AT_ONCE} at once."
    table = Table("A weak site", *_COLUMNS, caption=caption)
    for command in "crawl", "check":
        commands = command, f"{command} {_AT_FOUR} --no-adapt"
        usual, told = _compare(table, work, rounds, lambda: sites.WeakSite(pages), *commands)
        ratio, refused = usual.seconds / told.seconds, f"{usual.refused:.1%}"
        table.target(f"{command} has under 5% refused", refused, usual.refused < 0.05)
        table.aim(f"{command} has 2% refused", refused, usual.refused <= 0.02)
        table.target(f"{command} within 1.3× of `{_AT_FOUR}`", f"{ratio:.2f}×", ratio <= 1.3)
    return table


def _slowing(work, rounds, pages):
    caption = f"{pages} pages. It takes 50 ms for each request that it has open."
    table = Table("A site that slows down", *_COLUMNS, caption=caption)
    commands = "crawl", "crawl --no-adapt"
    usual, brisk = _compare(table, work, rounds, lambda: sites.SlowingSite(pages), *commands)
    ratio, at_once = usual.seconds / brisk.seconds, f"{usual.at_once:.1f}"
    table.target("a mean of 6 or fewer at once", at_once, usual.at_once <= 6)
    table.aim("a mean of 3", at_once, usual.at_once <= 3)
    table.target("in the same time, within 5%", f"{ratio:.2f}×", ratio <= 1.05)
    return table


def _strong(work, rounds, pages):
    table = Table("A strong site", *_COLUMNS, caption=f"{pages:,} pages of 50 ms.")
    commands = "crawl", "crawl --no-adapt"
    usual, brisk = _compare(table, work, rounds, lambda: sites.Site(pages), *commands)
    ratio = usual.seconds / brisk.seconds
    table.target("within 1.25× of `--no-adapt`", f"{ratio:.2f}×", ratio <= 1.25)
    table.aim("within 1.1×", f"{ratio:.2f}×", ratio <= 1.1)
    return table


def _api(work, rounds):
    calls = PROGRAMS * CALLS_OF_A_PROGRAM
    ideal = (math.ceil(calls / sites.API_REQUESTS) - 1) * sites.API_WINDOW
    caption = (
        f"It allows {sites.API_REQUESTS} requests in {sites.API_WINDOW} s, and says so in "
        f"`RateLimit`. {PROGRAMS} programs make {CALLS_OF_A_PROGRAM} calls each, {CALLS_AT_ONCE} "
        f"at once, through one server with {PROGRAMS} instances. The ideal time is {ideal} s."
    )
    table = Table(
        "A metered API", "Round", "Time", "429s", "After the first window", caption=caption
    )
    times, late = [], 0
    for number in range(1, rounds + 1):
        api = _call_api(work, calls)
        times.append(api.last - api.first)
        own = sum(when >= api.first + sites.API_WINDOW for when in api.refusals)
        late += own
        table.row(number, f"{times[-1]:.2f} s", len(api.refusals), own)
    ratio = median(times) / ideal
    table.target("no 429 after the first window", str(late), not late)
    table.target("within 1.2× of the ideal time", f"{ratio:.2f}×", ratio <= 1.2)
    return table


def _call_api(work, calls):
    api = sites.MeteredApi(calls)
    with ExitStack() as stack:
        base = stack.enter_context(sites.serving(api))
        server = stack.enter_context(mhs_server(work, {"scheduler": {"instance_min": PROGRAMS}}))
        programs = []
        for first in range(PROGRAMS):
            urls = [f"{base}/{number}" for number in range(first, calls, PROGRAMS)]
            programs.append(stack.enter_context(worker("guest:call", port=server.port, urls=urls)))
        for step in "ready", "go", "result":
            for program in programs:
                getattr(program, step)()
    if len(api.served) != calls:
        raise BenchmarkError(f"the API served {len(api.served)} of {calls} calls")
    return api


def call(port, urls):
    import mhs

    with mhs.connect("127.0.0.1", port) as client:
        yield
        for page in client.fetch_all(urls, CALLS_AT_ONCE, retries=3):
            if not page.ok:
                raise SystemExit(f"a wrong result: {page!r} {page.message}")
    yield len(urls)
