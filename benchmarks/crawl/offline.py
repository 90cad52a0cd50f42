"""`mhs crawl --format offline` beside `wget2 -m -k -p -E`.

Each contender gives its Usage, and the site path of each of its files.
"""

import os
import subprocess
from pathlib import Path
from urllib.parse import unquote

import turbohtml

from benchmarks import tools
from benchmarks.crawl.common import MHS, figures, lines_of, medians, site_path, timed
from benchmarks.report import Table, note


def mhs_copy(start, folder):
    usage = timed([MHS, "crawl", start, "-o", folder, "--format=offline", "-q"], (0, 1))
    stored = (line for line in lines_of(folder) if line["path"])
    return usage, {str(folder / line["path"]): site_path(line["url"]) for line in stored}


def wget2_copy(start, folder):
    command = [tools.find("wget2"), "--no-config", "--quiet", "-m", "-k", "-p", "-E"]
    usage = timed([*command, "-P", folder, start], (0, 8), stdout=subprocess.DEVNULL)
    return usage, {str(x): site_path(str(x)) for x in folder.rglob("*") if x.is_file()}


COPIERS = {"mhs crawl --format offline": mhs_copy, "wget2 -m -k -p -E": wget2_copy}


def working_links(files):
    """The page, target and fragment of each link that a browser could follow on the disk."""
    working = set()
    for file, page in files.items():
        if not file.endswith((".html", ".css")):
            continue
        text, folder = Path(file).read_text("utf-8"), os.path.dirname(file)
        tree = turbohtml.parse(f"<style>{text}</style>" if file.endswith(".css") else text)
        for reference in {link[2] for link in tree.links()}:
            address, _, fragment = reference.partition("#")
            path = unquote(address.partition("?")[0])
            if target := files.get(os.path.normpath(os.path.join(folder, path)) if path else file):
                working.add((page, target, unquote(fragment)))
    return working


def copying(work, origin, rounds):
    usages, links, sizes = {name: [] for name in COPIERS}, {}, {}
    for number in range(rounds):
        note(f"crawl: an offline copy, round {number + 1} of {rounds}")
        for name, copy in COPIERS.items():
            os.sync()
            folder = work / f"copy-{number}-{copy.__name__}"
            usage, files = copy(f"{origin.http}/docs/index.html", folder)
            usages[name].append(usage)
            sizes[name], working = len(files), working_links(files)
            links[name] = working & links.get(name, working)
    usages = medians(usages)
    caption = f"Medians of {rounds} rounds, from nginx on loopback. {tools.version('wget2')}."
    columns = "Program", "Files", "Links that work", "Time", "CPU", "Peak memory"
    table = Table("An offline copy of the Python docs", *columns, caption=caption)
    for name, usage in usages.items():
        table.row(name, sizes[name], f"{len(links[name]):,}", *figures(usage))
    our_links, their_links = links.values()
    # wget2 drops the fragment of a link that it converts.
    missed = their_links - our_links - {(page, target, "") for page, target, _ in our_links}
    table.target("every link that works in wget2's", f"{len(missed)} missed", not missed)
    ours, theirs = (usage.seconds for usage in usages.values())
    table.target("within 2× its time", f"{ours / theirs:.2f}×", ours <= 2 * theirs)
    table.aim("level with it", f"{ours / theirs:.2f}×", ours <= theirs)
    return table
