"""The interleaved rounds, and their table."""

import compileall
from statistics import median

from benchmarks.checkout import THIS
from benchmarks.report import Table, megabytes, note
from benchmarks.wide.namespace import private_network
from benchmarks.zipf import model
from benchmarks.zipf.contenders import CONTENDERS
from benchmarks.zipf.round import ListScore, play

HOSTS, URLS = 2000, 20_000
ROUNDS = 3
PATIENCE = 45  # seconds, after which a contender is stopped
TARGET, AIM = 1.0, 1.5  # times the best peer's rate


def run(args, work):
    compileall.compile_dir(THIS.root / "mhs", quiet=1)  # as an installation does
    hosts = max(10, round(HOSTS * args.scale))
    web = model.SkewedWeb(hosts, hosts * URLS // HOSTS)
    scores = {name: [] for name in args.contenders or CONTENDERS if name in CONTENDERS}
    network = private_network(work)
    for number in range(args.rounds or ROUNDS):
        # The order flips, so that a drift in the machine's speed favours nobody.
        for name in reversed(scores) if number % 2 else scores:
            profile = args.profile and str(args.profile.resolve() / f"zipf-{name}.txt")
            score = play(name, web, PATIENCE * max(1, args.scale), network, work, profile)
            scores[name].append(score)
            note(
                f"zipf, round {number + 1}: {name} {score.received:,} pages in "
                f"{score.seconds:.1f} s, {score.cpu:.1f} s of CPU (the servers "
                f"{score.servers_cpu:.1f}), {score.handshakes:,} handshakes"
            )
    if scores:
        yield _table(web, scores)


def _table(web, scores):
    table = Table(
        f"{web.size:,} URLs on {web.hosts:,} hosts",
        *("Contender", "Time", "Pages/s", "CPU", "Handshakes", "Resumed", "Bytes"),
        *("Peak memory", "Lost"),
        caption=(
            f"{model.AT_ONCE} at once and {model.PER_HOST} for a host, over TLS, with a round trip "
            f"of {model.ROUND_TRIP * 1e3:.0f} ms. The longest host has {web.counts()[0]:,} URLs. "
            "Medians of interleaved rounds, but Lost is the live pages lost in all rounds."
        ),
    )
    rates = {name: median(s.received / s.seconds for s in scores[name]) for name in scores}
    best_peer = max((rates[name] for name in rates if not CONTENDERS[name].is_mhs), default=0)
    for name, rounds in scores.items():
        label, score = CONTENDERS[name].label, ListScore(*map(median, zip(*rounds, strict=True)))
        lost, unfinished = sum(s.lost for s in rounds), sum(s.unfinished for s in rounds)
        table.row(
            label,
            f"{score.seconds:.1f} s" + " (stopped)" * bool(unfinished),
            f"{rates[name]:,.0f}",
            f"{score.cpu:.1f} s",
            f"{score.handshakes:,.0f}",
            f"{score.resumed:,.0f}",
            megabytes(score.bytes),
            megabytes(score.memory),
            f"{lost:,}",
        )
        if not CONTENDERS[name].is_mhs:
            continue
        missing = lost + unfinished
        table.target(f"{label} gets every live page", f"{missing:,} missing", not missing)
        if best_peer:
            ratio = rates[name] / best_peer
            table.target(f"{label} at {TARGET}× the best peer", f"{ratio:.2f}×", ratio >= TARGET)
            table.aim(f"{label} at {AIM}× the best peer", f"{ratio:.2f}×", ratio >= AIM)
        if name == "fetch" and "storing" in rates:
            ratio = rates[name] / rates["storing"]
            goal = f"{label} at {TARGET}× the peer that stores files"
            table.target(goal, f"{ratio:.2f}×", ratio >= TARGET)
    return table
