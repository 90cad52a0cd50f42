"""Runs one function in a process of its own: `python -m benchmarks.worker MODULE:NAME JSON`.

The function is a generator with two steps. It prepares and yields; then, after a line on stdin, it
does the work and yields the result. Each yielded value goes to stdout as a line of JSON. The
process stays until stdin closes, so that it can be metered.
"""

import importlib
import json
import sys


def main(function, arguments):
    module, name = function.split(":")
    steps = getattr(importlib.import_module(f"benchmarks.{module}"), name)(**json.loads(arguments))
    for value in steps:
        print(json.dumps(value), flush=True)
        if not sys.stdin.readline():
            break


if __name__ == "__main__":
    main(*sys.argv[1:])
