"""Pages that need JavaScript, beside Crawl4AI on the same Chromium."""

import subprocess
import sys
from pathlib import Path
from statistics import median

from benchmarks import tools
from benchmarks.processes import worker
from benchmarks.report import BenchmarkError, Table, megabytes, note
from benchmarks.wide.namespace import private_network

# The pages of each case, and for those beside Crawl4AI their title, target and aim.
CASES = {"app": 200, "mixed": 200, "static": 1000}
_GOALS = {
    "app": ("pages of a React app", 1.5, 3),
    "mixed": ("pages, of which a tenth need scripts", 4, 8),
}
_ROUNDS = 3
_PEER = "crawl4ai==0.9.5"
_PEER_HOME = Path(sys.prefix) / "crawl4ai"


def run(args, work):
    from tests.render.apps import node_modules

    for case in (name for name in args.cases or CASES if name in CASES):
        count, peer = max(10, round(CASES[case] * args.scale)), ""
        if case in _GOALS:  # both are installed here, where there is a network
            node_modules()
            peer = _peers_python()
        job = {"case": case, "count": count, "rounds": args.rounds or _ROUNDS, "peer": peer}
        with worker("render.rounds:play", private_network(work), work=str(work), **job) as rounds:
            scores = rounds.result()
        scores = {name: list(map(median, zip(*each, strict=True))) for name, each in scores.items()}
        yield _beside_peer(case, count, scores) if peer else _cost_of_auto(count, scores)


def _peers_python():
    """pip downloads no browser. Only `crawl4ai-setup` would, and that is never run."""
    python = _PEER_HOME / "bin/python"
    if not (_PEER_HOME / "bin/crwl").exists():
        note(f"render: installing Crawl4AI into {_PEER_HOME}")
        install = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", _PEER]
        for command in [sys.executable, "-m", "venv", _PEER_HOME], install:
            if subprocess.run(command, stdout=sys.stderr).returncode:
                raise BenchmarkError("pip could not install Crawl4AI")
    return str(python)


def _beside_peer(case, count, scores):
    title, target, aim = _GOALS[case]
    caption = f"To Markdown, with {tools.version('chromium')} and {_PEER}."
    table = Table(f"{count} {title}", "", "Pages/s", "Peak memory", caption=caption)
    for name, (seconds, memory) in scores.items():
        table.row(name, f"{count / seconds:.1f}", megabytes(memory))
    (seconds, memory), (their_seconds, their_memory) = scores["mhs"], scores["Crawl4AI"]
    ratio = their_seconds / seconds
    table.target(f"{target}× Crawl4AI's rate", f"{ratio:.1f}×", ratio >= target)
    table.aim(f"{aim}× Crawl4AI's rate", f"{ratio:.1f}×", ratio >= aim)
    if case == "app":
        table.target("in no more memory", f"{memory / their_memory:.2f}×", memory <= their_memory)
    return table


def _cost_of_auto(count, scores):
    title = f"A static site of {count:,} pages"
    table = Table(title, "Command", "never", "auto", caption="No browser is started.")
    for command in dict.fromkeys(name.partition("/")[0] for name in scores):
        never, auto = scores[f"{command}/never"][0], scores[f"{command}/auto"][0]
        table.row(command, f"{never:.2f} s", f"{auto:.2f} s")
        table.target(f"{command} within 1.1× of never", f"{auto / never:.2f}×", auto <= 1.1 * never)
    return table
