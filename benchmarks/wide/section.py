"""The cases, their interleaved rounds, and their tables."""

import compileall
from statistics import median
from typing import NamedTuple

from benchmarks import tools
from benchmarks.checkout import THIS
from benchmarks.report import Table, megabytes, note
from benchmarks.wide import model
from benchmarks.wide.contenders import CONTENDERS
from benchmarks.wide.namespace import private_network
from benchmarks.wide.round import Score, play

ROUNDS, FLAT_ROUNDS = 5, 3
PATIENCE = 20  # seconds, after which a contender is stopped
FLAT_PATIENCE = 150
MOST_COST = 1.2
MOST_MEMORY = 1.1


class Goal(NamedTuple):
    contenders: tuple
    peer: str
    target: float
    aim: float | None = None


class Case(NamedTuple):
    web: model.Web
    contenders: tuple
    goals: tuple = ()


_CLIENTS = "embedded", "mhs"
_PEERS = "pyreqwest", "aiohttp", "curl"
CASES = {
    "http": Case(
        model.Web(hosts=12_000, at_once=1000, tls=False),
        (*_CLIENTS, "fetch", *_PEERS),
        (
            Goal(_CLIENTS, "pyreqwest", 0.9, aim=1),
            Goal(_CLIENTS, "aiohttp", 2),
            Goal(("fetch",), "pyreqwest", 0.4, aim=0.6),
        ),
    ),
    "tls": Case(
        model.Web(hosts=3000, at_once=300, tls=True),
        (*_CLIENTS, "fetch", "fetch1", "fetch2", *_PEERS),
        (
            Goal(_CLIENTS, "pyreqwest", 0.45, aim=0.55),
            Goal(_CLIENTS, "aiohttp", 3),
            Goal(("fetch", "fetch2"), "fetch1", 1.25),
        ),
    ),
    "flat": Case(model.Web(hosts=100_000, at_once=1000, tls=False), _CLIENTS),
}


class Entry(NamedTuple):
    name: str
    web: model.Web


def run(args, work):
    compileall.compile_dir(THIS.root / "mhs", quiet=1)  # as an installation does
    for key in (key for key in args.cases or CASES if key in CASES):
        case = CASES[key]
        names = [name for name in args.contenders or case.contenders if name in CONTENDERS]
        if not names:
            continue
        web = case.web._replace(hosts=max(100, round(case.web.hosts * args.scale)))
        if key == "flat":
            webs = web._replace(hosts=web.hosts // 10), web
            entries = [Entry(name, each) for name in names for each in webs]
            scores = _play(key, entries, args.rounds or FLAT_ROUNDS, FLAT_PATIENCE, args, work)
            yield _flatness(names, *webs, scores)
        else:
            entries = [Entry(name, web) for name in names]
            scores = _play(key, entries, args.rounds or ROUNDS, PATIENCE, args, work)
            yield _comparison(web, case.goals, {entry.name: scores[entry] for entry in scores})


def _play(key, entries, rounds, patience, args, work):
    network = private_network(work)
    patience *= max(1, args.scale)
    scores = {entry: [] for entry in entries}
    for number in range(rounds):
        # The order flips, so that a drift in the machine's speed favours nobody.
        for entry in reversed(scores) if number % 2 else scores:
            name, web = entry
            if any(score.unfinished > web.hosts / 2 for score in scores[entry]):
                continue  # it is so far behind that one round tells enough
            profile = args.profile and str(args.profile.resolve() / f"{key}-{name}-{web.hosts}.txt")
            score = play(name, web, patience, network, work, profile)
            scores[entry].append(score)
            note(
                f"{key} {web.hosts:,}, round {number + 1}: {name} {score.rate:,.0f} pages/s, "
                f"{score.cpu * 1e6:,.0f} µs a page (the servers {score.servers_cpu * 1e6:,.0f}), "
                f"{score.dropped:,} DNS packets dropped"
            )
    return scores


def _medians(scores):
    return Score(*map(median, zip(*scores, strict=True)))


_COLUMNS = "Rounds", "Pages/s", "Range", "CPU a page", "Peak memory", "Lost", "Queries", "At once"


def _cells(scores):
    score = _medians(scores)
    return (
        len(scores),
        f"{score.rate:,.0f}" + " (stopped)" * any(each.unfinished for each in scores),
        f"{min(scores).rate:,.0f} to {max(scores).rate:,.0f}",
        f"{score.cpu * 1e6:,.0f} µs",
        megabytes(score.memory),
        f"{sum(each.lost for each in scores):,}",
        f"{score.queries:,.0f}",
        f"{score.most_outstanding:,.0f}",
    )


def _caption(web):
    if web.tls:
        rest = "; the origin is nginx"
    else:
        rest = (
            f", {model.ABSENT_SHARE:.0%} don't exist and {model.SILENT_SHARE:.0%} never answer; "
            f"the origin takes {model.ORIGIN_SECONDS * 1e3:.0f} ms"
        )
    return (
        f"A page of {model.PAGE_SIZE >> 10} KB from each host, {web.at_once:,} at once. Names "
        f"answer in {model.QUICKEST_ANSWER * 1e3:.0f} to {model.SLOWEST_ANSWER * 1e3:.0f} ms"
        f"{rest}. The rate counts until {model.COUNTED_SHARE:.0%} of the live pages are in. "
        "Medians of interleaved rounds, but Lost is the live pages lost in all rounds. At once is "
        "the most queries that the name server had yet to answer."
    )


def _versions(names):
    packages = {"pyreqwest": ["pyreqwest"], "aiohttp": ["aiohttp", "aiodns"]}
    found = [tools.package_version(each) for name in names for each in packages.get(name, ())]
    return [*found, *[tools.version(name) for name in names if name == "curl"]]


def _check_nothing_lost(table, name, scores):
    if CONTENDERS[name].is_mhs:
        lost = sum(score.lost for score in scores)
        unfinished = sum(score.unfinished for score in scores)
        measured = f"{lost:,} lost" + f", {unfinished:,} unfinished" * bool(unfinished)
        what = f"{CONTENDERS[name].label} gets every live page"
        table.target(what, measured, not lost and not unfinished)


def _comparison(web, goals, scores):
    title = f"{web.hosts:,} hosts, {'TLS' if web.tls else 'HTTP'}"
    caption = " ".join([_caption(web), *(f"{version}." for version in _versions(scores))])
    table = Table(title, "Contender", *_COLUMNS, "× pyreqwest", caption=caption)
    rate = {name: _medians(scores[name]).rate for name in scores}
    for name in scores:
        ratio = f"{rate[name] / rate['pyreqwest']:.2f}" if "pyreqwest" in rate else ""
        table.row(CONTENDERS[name].label, *_cells(scores[name]), ratio)
        _check_nothing_lost(table, name, scores[name])
        for goal in (goal for goal in goals if name in goal.contenders and goal.peer in rate):
            ratio = rate[name] / rate[goal.peer]
            for judge, times in (table.target, goal.target), (table.aim, goal.aim):
                if times:
                    what = f"{CONTENDERS[name].label} at {times}× {goal.peer}"
                    judge(what, f"{ratio:.2f}×", ratio >= times)
    return table


def _flatness(names, small, large, scores):
    title = f"{large.hosts:,} hosts against {small.hosts:,}"
    table = Table(title, "Contender", "Hosts", *_COLUMNS, caption=_caption(large))
    for name in names:
        label = CONTENDERS[name].label
        few, many = scores[Entry(name, small)], scores[Entry(name, large)]
        table.row(label, f"{small.hosts:,}", *_cells(few))
        table.row(label, f"{large.hosts:,}", *_cells(many))
        _check_nothing_lost(table, name, few + many)
        if CONTENDERS[name].is_mhs:
            for what, ratio, most in (
                ("CPU a page", _medians(many).cpu / _medians(few).cpu, MOST_COST),
                ("peak memory", _medians(many).memory / _medians(few).memory, MOST_MEMORY),
            ):
                goal = f"{label}, {what} at most {most - 1:.0%} higher"
                table.target(goal, f"{ratio - 1:+.1%}", ratio <= most)
    return table
