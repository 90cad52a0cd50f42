"""Pages a second, CPU for each page and peak memory, for mhs and its peers in the same run."""

from collections.abc import Callable
from functools import partial
from statistics import median
from typing import NamedTuple

from benchmarks import tools
from benchmarks.contenders import AT_ONCE
from benchmarks.nginx import nginx
from benchmarks.report import Table, megabytes, note
from benchmarks.rounds import Score, curl_round, make_job, python_round, wrk_round
from benchmarks.server import WITH_HTTP

ROUNDS = 15
GUARD_COST = 0.15

# The limits are on, so every request pays for them, but too high to hold any request back.
_GUARDED = {
    "engine": {
        "egress": "public",
        "egress_allow": "127.0.0.0/8",
        "per_host": 1000,
        "per_host_rate": 1_000_000,
    }
}


class Contender(NamedTuple):
    label: str
    kind: str  # mhs, peer or ceiling
    play: Callable


class Goal(NamedTuple):
    contender: str
    peer: str
    target: float
    aim: float | None = None


class Case(NamedTuple):
    title: str
    size: int
    count: int
    tls: bool
    goals: list
    leaves_out: tuple = ("http", "guarded", "engine")


CONTENDERS = {
    "mhs": Contender("mhs.connect", "mhs", partial(python_round, "connect", {})),
    "guarded": Contender(
        "mhs.connect, guard and host limits", "mhs", partial(python_round, "connect", _GUARDED)
    ),
    "spread": Contender("mhs.connect, instances=2", "mhs", partial(python_round, "spread", {})),
    "aio": Contender("mhs.aio.connect", "mhs", partial(python_round, "aio", {})),
    "embedded": Contender("mhs.embedded", "mhs", partial(python_round, "embedded", None)),
    "engine": Contender("mhs, the engine alone", "mhs", partial(python_round, "engine", None)),
    "http": Contender("mhs, HTTP frontend", "mhs", partial(python_round, "http", WITH_HTTP)),
    "aiohttp": Contender("aiohttp with uvloop", "peer", partial(python_round, "aiohttp", None)),
    "pyreqwest": Contender("pyreqwest", "peer", partial(python_round, "pyreqwest", None)),
    "pycurl": Contender("bare pycurl, the floor", "peer", partial(python_round, "pycurl", None)),
    "curl": Contender("curl -Z, bodies dropped", "peer", curl_round),
    "wrk": Contender("wrk, the origin's HTTP/1.1 ceiling", "ceiling", wrk_round),
}

CASES = {
    "1k": Case(
        "1 KB, HTTP/1.1",
        size=1024,
        count=20_000,
        tls=False,
        goals=[
            Goal("mhs", "aiohttp", 2.5),
            Goal("mhs", "pyreqwest", 1, aim=1.1),
            Goal("embedded", "aiohttp", 3),
            Goal("embedded", "pycurl", 0.75, aim=0.85),
            Goal("engine", "aiohttp", 3),
        ],
        leaves_out=(),
    ),
    "100k": Case(
        "100 KB, HTTP/1.1",
        size=100 * 1024,
        count=8_000,
        tls=False,
        goals=[Goal("mhs", "aiohttp", 1.3), Goal("mhs", "pyreqwest", 0.9, aim=1.1)],
    ),
    "tls": Case(
        "1 KB, TLS",
        size=1024,
        count=20_000,
        tls=True,
        goals=[Goal("mhs", "aiohttp", 3), Goal("mhs", "pyreqwest", 1.1, aim=1.3)],
    ),
}


def run(args, work):
    rates = {}
    with nginx(work) as origin:
        for key in (key for key in args.cases or CASES if key in CASES):
            case = CASES[key]
            names = args.contenders or [name for name in CONTENDERS if name not in case.leaves_out]
            names = [name for name in names if name in CONTENDERS]
            if not names:
                continue
            versions = _versions(names)
            job = make_job(origin, case.size, args.count or case.count * args.scale, case.tls)
            rounds = args.rounds or ROUNDS
            scores = _play(case, names, job, rounds, work)
            caption = (
                f"{job.count:,} pages, {AT_ONCE} at once; medians of {rounds} interleaved "
                f"round{'s' * (rounds > 1)}. {versions}."
            )
            yield _table(case, scores, caption)
            rates[case.title] = {CONTENDERS[name]: _medians(scores[name]).rate for name in scores}
    if args.chart:
        from benchmarks.chart import draw

        draw(rates, args.chart)


def _versions(names):
    packages = [name for name in ("aiohttp", "pyreqwest") if name in names]
    programs = [name for name in ("curl", "wrk") if name in names]
    return ", ".join(
        [
            *map(tools.package_version, [*packages, "uvloop"]),
            *map(tools.version, [*programs, "nginx"]),
        ]
    )


def _play(case, names, job, rounds, work):
    scores = {name: [] for name in names}
    for number in range(rounds):
        # The order flips, so that a drift in the machine's speed favours nobody.
        for name in reversed(scores) if number % 2 else scores:
            scores[name].append(CONTENDERS[name].play(job, work))
        figures = ", ".join(f"{name} {scores[name][-1].rate:,.0f}" for name in scores)
        note(f"{case.title}, round {number + 1}: {figures}")
    return scores


def _medians(scores):
    return Score(*map(median, zip(*scores, strict=True)))


def _table(case, scores, caption):
    columns = "Contender", "Pages/s", "Range", "× pyreqwest", "CPU a page", "Peak memory"
    table = Table(case.title, *columns, caption=caption)
    medians = {name: _medians(scores[name]) for name in scores}
    rate = {name: score.rate for name, score in medians.items()}
    for name, score in medians.items():
        table.row(
            CONTENDERS[name].label,
            f"{score.rate:,.0f}",
            f"{min(scores[name]).rate:,.0f} to {max(scores[name]).rate:,.0f}",
            f"{score.rate / rate['pyreqwest']:.2f}" if "pyreqwest" in rate else "",
            f"{score.cpu * 1e6:.1f} µs",
            megabytes(score.memory),
        )
    for name, peer, target, aim in case.goals:
        if name in rate and peer in rate:
            ratio, label = rate[name] / rate[peer], CONTENDERS[name].label
            table.target(f"{label} at {target}× {peer}", f"{ratio:.2f}×", ratio >= target)
            if aim:
                table.aim(f"{label} at {aim}× {peer}", f"{ratio:.2f}×", ratio >= aim)
    if "mhs" in rate and "guarded" in rate:
        cost = 1 - rate["guarded"] / rate["mhs"]
        what = f"the guard and host limits cost under {GUARD_COST:.0%} of the rate"
        table.target(what, f"{cost:.1%}", cost < GUARD_COST)
    return table
