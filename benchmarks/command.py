"""How long `mhs run` takes around a command that does nothing."""

import compileall
import statistics
import subprocess
import time

from benchmarks.checkout import THIS
from benchmarks.report import BenchmarkError, Table

TARGET, AIM = 0.6, 0.3
FLAGS = (), ("--allow", "a.test"), ("--record", "empty.warc"), ("--replay", "empty.warc")


def seconds_for(flags, work):
    began = time.monotonic()
    command = [*THIS.command("mhs"), "run", *flags, "--", "true"]
    done = subprocess.run(command, cwd=work, capture_output=True, text=True)
    if done.returncode or "0 requests" not in done.stderr:
        raise BenchmarkError(done.stderr)
    return time.monotonic() - began


def run(args, work):
    for package in ("mhs", "frontends"):  # as pip does
        compileall.compile_dir(THIS.root / package, quiet=1)
    rounds = [[seconds_for(flags, work) for flags in FLAGS] for _ in range(args.rounds or 9)]
    medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
    caption = f"From its start to its exit. Medians of {len(rounds)} interleaved rounds."
    table = Table("`mhs run -- true`", "With", "Time", caption=caption)
    for flags, seconds in zip(FLAGS, medians, strict=True):
        table.row(f"`{flags[0]}`" if flags else "no flag", f"{seconds:.2f} s")
    table.target(f"under {TARGET} s", f"{medians[0]:.2f} s", medians[0] < TARGET)
    table.aim(f"{AIM} s", f"{medians[0]:.2f} s", medians[0] <= AIM)
    yield table
