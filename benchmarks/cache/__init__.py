"""The cache: how well it keeps to the RFC, how fast its hits are, and what a crowd costs a site."""

import importlib

CASES = "suite", "hits", "crowd"


def run(args, work):
    for name in CASES:
        if name in (args.cases or CASES):
            yield importlib.import_module(f"benchmarks.cache.{name}").measure(args, work)
