"""The command line. A section is a module with `run(args, work)`, which yields tables."""

import argparse
import importlib
import os
import resource
import signal
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks import adapters, cache, crawl, guest, paired, throughput, tools
from benchmarks.checkout import THIS
from benchmarks.neighbours import section as neighbours
from benchmarks.proxy import section as proxy
from benchmarks.render import section as render
from benchmarks.report import BenchmarkError, note
from benchmarks.wide import section as wide
from benchmarks.zipf import section as zipf

SECTIONS = {
    "zipf": "a realistic list over a slow link, beside pyreqwest, aiohttp, wget2 and Scrapy",
    "wide": "thousands of hosts and a slow name server, beside pyreqwest, aiohttp and curl",
    "throughput": "rate, CPU and memory beside aiohttp, pyreqwest and curl",
    "serial": "the CPU a page in the client, the broker and the instance",
    "transfers": "10,000 open transfers on one instance",
    "million": "1,000,000 URLs against 100,000",
    "body": "a 2 GB download and a 1 GB upload through one instance",
    "hedging": "tail latency over three mirrors that stall",
    "idle": "the CPU that an idle server uses",
    "fetch": "mhs fetch beside aria2c, wget2 and curl",
    "crawl": "mhs crawl beside wget2, and mhs check beside lychee",
    "images": "mhs fetch --expect image beside img2dataset",
    "render": "pages that need JavaScript, beside Crawl4AI",
    "guest": "the default settings on weak, slow, strong and metered sites",
    "mirrors": "one file from three mirrors of different speeds, beside aria2c",
    "cache": "the public HTTP cache tests, the rate of hits, and 200 clients on one page",
    "command": "how long mhs run takes around a command that does nothing",
    "mcp": "20 slow pages in one call, beside the reference MCP server",
    "adapters": "httpx, requests and Scrapy on mhs, beside their stock transports",
    "proxy": "the proxy frontend, beside Squid and mitmproxy",
    "team": "named clients' shares of a host, and the CPU that 200 of them cost",
    "neighbours": "what one hostile client or origin costs another client",
    "extraction": "the main content of labelled pages, beside trafilatura; runs only when named",
    "soak": "10,000,000 requests over all frontends, under faults; runs only when named",
    "paired": "a plain GET against another checkout; runs only when named",
}
ONLY_WHEN_NAMED = "extraction", "soak", "paired"
# Where a section's module doesn't have its name.
MODULES = {
    "zipf": "zipf.section",
    "wide": "wide.section",
    "neighbours": "neighbours.section",
    "extraction": "extraction.section",
    "proxy": "proxy.section",
    "render": "render.section",
    "soak": "soak.section",
}

# What each section accepts for an option. A section skips the names that only others know.
CHOICES = {
    "cases": {
        "wide": wide.CASES,
        "throughput": throughput.CASES,
        "neighbours": neighbours.CASES,
        "adapters": adapters.PROGRAMS,
        "cache": cache.CASES,
        "proxy": proxy.CASES,
        "crawl": crawl.CASES,
        "guest": guest.CASES,
        "render": render.CASES,
    },
    "contenders": {
        "zipf": zipf.CONTENDERS,
        "wide": wide.CONTENDERS,
        "throughput": throughput.CONTENDERS,
        "paired": paired.CONTENDERS,
    },
}


def check_choices(parser, args):
    for option, choices in CHOICES.items():
        known = {name: None for section in args.sections for name in choices.get(section, ())}
        for name in getattr(args, option) or ():
            if name not in known:
                parser.error(f"--{option}: the chosen sections have {list(known)}, not {name!r}")


def positive(kind):
    def number(text):
        if not 0 < kind(text) < float("inf"):
            raise argparse.ArgumentTypeError("must be above 0")
        return kind(text)

    return number


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="benchmarks/run",
        description="Measure mhs on loopback, check every result, and print Markdown tables.",
        epilog="sections:\n" + "\n".join(f"  {name:12}{text}" for name, text in SECTIONS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add(
        "sections",
        nargs="*",
        metavar="SECTION",
        help="default: all but extraction, soak and paired",
    )
    add("--scale", type=positive(float), default=1, help="multiply every section's size by this")
    add("--rounds", type=positive(int), help="how many interleaved rounds a comparison has")
    for option, choices in CHOICES.items():
        text = "; ".join(f"{section}: {', '.join(known)}" for section, known in choices.items())
        add(f"--{option}", type=lambda names: names.split(","), metavar="A,B", help=text)
    add("--count", type=positive(int), help="throughput, paired: pages in each round")
    add("--chart", type=Path, metavar="FILE", help="throughput: draw the rates, as .svg or .png")
    add("--profile", type=Path, metavar="DIR", help="zipf, wide: the folder for py-spy's stacks")
    add("--size", type=positive(int), default=1024, help="paired: bytes in a page")
    add("--against", type=Path, metavar="DIR", help="paired: the other checkout")
    add("--pages", type=Path, metavar="DIR", help="extraction: the folder of the labelled pages")
    args = parser.parse_args()
    for name in args.sections:
        if name not in SECTIONS:
            parser.error(f"{name!r} is not one of {', '.join(SECTIONS)}")
    args.sections = args.sections or [name for name in SECTIONS if name not in ONLY_WHEN_NAMED]
    check_choices(parser, args)
    if ("paired" in args.sections) != bool(args.against):
        parser.error("the section paired and --against need each other")
    if ("extraction" in args.sections) != bool(args.pages):
        parser.error("the section extraction and --pages need each other")
    if args.against and not (args.against / "mhs/__init__.py").is_file():
        parser.error(f"{args.against} is not a checkout of mhs")
    if args.profile and not ({"zipf", "wide"} & set(args.sections) and args.profile.is_dir()):
        parser.error("--profile needs the section zipf or wide, and a folder that exists")
    if args.chart and "throughput" not in args.sections:
        parser.error("--chart needs the section throughput")
    if args.chart and (args.chart.suffix not in (".svg", ".png") or not args.chart.parent.is_dir()):
        parser.error("--chart needs a name that ends in .svg or .png, in a folder that exists")
    if sys.platform != "linux":
        parser.error("the benchmarks read /proc, so they need Linux")
    return args


def run_section(name, args):
    """Print the section's tables, and return what went wrong in it."""
    started, problems = time.monotonic(), []
    psutil.cpu_times_percent()
    try:
        with tempfile.TemporaryDirectory(prefix="mhs-benchmark-") as work:
            module = importlib.import_module(f"benchmarks.{MODULES.get(name, name)}")
            for table in module.run(args, Path(work)):
                print(table, end="\n\n", flush=True)
                problems += [f"{name} missed a target: {what}" for what in table.missed]
    except BenchmarkError as error:
        problems.append(f"{name} failed: {error}")
    stolen = psutil.cpu_times_percent().steal  # a virtual machine's neighbours disturb the figures
    note(f"{name} took {time.monotonic() - started:.0f} s; CPU time stolen: {stolen:.1f}%")
    return problems


def main():
    args = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]
    os.environ.update(THIS.environment())
    print(tools.machine(), end="\n\n", flush=True)
    try:
        problems = [problem for name in args.sections for problem in run_section(name, args)]
    except KeyboardInterrupt:
        return 130
    for problem in problems:
        note(problem)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
