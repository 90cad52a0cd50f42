"""The sites and the rounds of one case. All of this runs in a network that has only loopback."""

import json
import os
import random
import shutil
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks import tools
from benchmarks.nginx import nginx
from benchmarks.processes import spawn
from benchmarks.report import BenchmarkError, note
from tests.render.apps import build_react

_MHS = [sys.executable, "-m", "mhs.cli.main"]
_WORDS = ("leaf", "water", "steep", "kettle", "harvest", "garden", "flavour", "morning", "cup")
_SAMPLE_EVERY = 0.5  # seconds. Reading a browser's share of memory takes milliseconds.


def play(case, count, rounds, work, peer):
    """Each contender's rounds, as seconds and bytes."""
    work = Path(work) / case
    work.mkdir()
    with nginx(work) as origin:
        pages = {f"p{number}": _page(number, count) for number in range(count)}
        if case == "static":
            contenders = _static_contenders(origin, pages, work)
        else:
            contenders = _app_contenders(origin, pages, work, peer, 1 if case == "app" else 10)
        scores = {name: [] for name in contenders}
        for number in range(rounds):
            for name in reversed(scores) if number % 2 else scores:
                shutil.rmtree(work / "out", ignore_errors=True)
                scores[name].append(contenders[name]())
                note(f"render {case}, round {number + 1}: {name} {scores[name][-1][0]:.2f} s")
    yield scores


def _page(number, count):
    words = random.Random(number)
    paragraphs = [
        f"Part {n} of {number} " + " ".join(words.choices(_WORDS, k=60)) for n in range(10)
    ]
    links = [f"../p{(10 * number + n) % count}/" for n in range(1, 11)]
    return {"title": f"Page {number}", "paragraphs": paragraphs, "links": links}


def _publish_static(folder, page):
    folder.mkdir(parents=True, exist_ok=True)
    text = "".join(f"<p>{each}</p>" for each in page["paragraphs"])
    links = "".join(f'<li><a href="{url}">{url}</a></li>' for url in page["links"])
    (folder / "index.html").write_text(
        f"<!doctype html><title>Shop</title><script>window.visits = 1</script>"
        f"<main><h1>{page['title']}</h1>{text}<ul>{links}</ul></main>"
    )


def _app_contenders(origin, pages, work, peer, one_in):
    """One page in `one_in` needs its scripts."""
    build_react(origin.root / "shop", work / "source", pages)
    for number, (name, page) in enumerate(pages.items()):
        if number % one_in:
            _publish_static(origin.root / "shop" / name, page)
    expected = {f"{origin.http}/shop/{name}/": page for name, page in pages.items()}
    listed, out, browser = work / "urls.txt", work / "out", tools.find("chromium")
    listed.write_text("\n".join(expected))

    def check(name, texts):
        for url, page in expected.items():
            if not all(part in texts.get(url, "") for part in (page["title"], *page["paragraphs"])):
                raise BenchmarkError(f"{name} got {url} wrong: {texts.get(url, '')[:300]!r}")

    def mhs():
        flags = "--format", "markdown", "--render", "auto", "--browser", browser
        score = _measure([*_MHS, "fetch", "-i", listed, "-o", out, *flags])
        lines = map(json.loads, (out / "manifest.jsonl").read_text().splitlines())
        check("mhs", {line["url"]: (out / line["path"]).read_text() for line in lines})
        return score

    def crawl4ai():
        output = work / "peer.json"
        settings = {
            "CRAWL4_AI_BASE_DIRECTORY": str(work),
            "XDG_CONFIG_HOME": str(work),
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "CRAWL4AI_NO_CLOUD_NOTICE": "1",
            "DO_NOT_TRACK": "1",
        }
        command = [peer, "-I", Path(__file__).with_name("peer.py"), browser, listed, output]
        _, memory = _measure(command, env=os.environ | settings)
        report = json.loads(output.read_text())
        check("Crawl4AI", report["texts"])
        return report["seconds"], memory

    return {"mhs": mhs, "Crawl4AI": crawl4ai}


def _static_contenders(origin, pages, work):
    for name, page in pages.items():
        _publish_static(origin.root / "static" / name, page)
    start, out = f"{origin.http}/static/p0/", work / "out"

    def run(command, mode):
        # As a browser, `false` would end the run with an error if it were ever started.
        flags = ["--render", mode, *(["--browser", "false"] if mode == "auto" else [])]
        scope = "--include", "/static/", "--quiet", "-o", out
        score = _measure([*_MHS, *command.split(), start, *scope, *flags])
        if len((out / "manifest.jsonl").read_text().splitlines()) != len(pages):
            raise BenchmarkError(f"mhs {command} has missed pages")
        return score

    return {
        f"{command}/{mode}": lambda command=command, mode=mode: run(command, mode)
        for command in ("crawl", "crawl --format markdown", "check")
        for mode in ("never", "auto")
    }


def _measure(command, **popen):
    """Seconds, and the peak of the memory of all its processes, with shared pages counted once."""
    peak, ended = 0, threading.Event()

    def sample(root):
        nonlocal peak
        while not ended.wait(_SAMPLE_EVERY):
            with suppress(psutil.Error):
                processes = [root, *root.children(recursive=True)]
                peak = max(peak, sum(map(_proportional_size, processes)))

    began = time.perf_counter()
    with spawn(command, stdout=subprocess.DEVNULL, **popen) as child:
        sampler = threading.Thread(target=sample, args=[psutil.Process(child.pid)])
        sampler.start()
        status, seconds = child.wait(), time.perf_counter() - began
        ended.set()
        sampler.join()
    if status:
        raise BenchmarkError(f"{' '.join(child.args)} exited with {status}")
    return seconds, peak


def _proportional_size(process):
    try:
        return process.memory_full_info().pss
    except psutil.Error:
        return 0
