"""The memory of a very large crawl, and the time to run it again."""

from benchmarks.crawl.common import MHS, figures, lines_of
from benchmarks.processes import Meter, measure, spawn, wait_for
from benchmarks.report import BenchmarkError, Table, megabytes, note

PAGES = 1_000_000
PAGES_PER_FOLDER = 1000


def publish_large_site(root, pages):
    """One folder of pages under many names, each page with ten links. Gives the number of pages."""
    site, folders = root / "large", max(1, round(pages / PAGES_PER_FOLDER))
    (site / "0").mkdir(parents=True)
    (site / "index.html").write_text("".join(f'<a href="{n}/0.html">.</a>' for n in range(folders)))
    for number in range(PAGES_PER_FOLDER):
        links = [f"{(9 * number + step) % PAGES_PER_FOLDER}.html" for step in range(1, 10)]
        body = "".join(f'<a href="{link}">.</a>' for link in ["../index.html", *links])
        (site / f"0/{number}.html").write_text(f"<title>{number}</title>{body}".ljust(1024))
    for number in range(1, folders):
        (site / str(number)).symlink_to("0")
    return folders * PAGES_PER_FOLDER + 1


def large_site(work, origin, pages):
    pages = publish_large_site(origin.root, pages)
    note(f"crawl: a site of {pages:,} pages")
    folder, manifest = work / "large", work / "large/manifest.jsonl"
    command = [MHS, "crawl", f"{origin.http}/large/index.html", "-o", folder]
    a_tenth = 35 * pages  # a line has some 350 bytes
    with spawn(command) as child, Meter(child.pid) as meter:
        wait_for(lambda: manifest.exists() and manifest.stat().st_size > a_tenth, "a tenth", 600)
    usages = {"until kill -9, after a tenth": meter.usage, "the same command": measure(command)}
    urls = set()
    for line in lines_of(folder):
        original = origin.root / line["url"].removeprefix(f"{origin.http}/")
        if line["url"] in urls or (folder / line["path"]).read_bytes() != original.read_bytes():
            raise BenchmarkError(f"a wrong line in the manifest: {line}")
        urls.add(line["url"])
    if len(urls) != pages:
        raise BenchmarkError(f"the crawl has {len(urls):,} of {pages:,} pages")
    usages["again, with nothing left to do"] = measure(command)
    listed = work / "large.txt"
    listed.write_text("\n".join(urls))
    as_a_list = measure([MHS, "fetch", "-i", listed, "-o", folder])
    stored = (folder / ".mhs/frontier.db").stat().st_size / pages
    caption = f"Pages of 1 KB with ten links each. The frontier takes {stored:.0f} bytes a page."
    columns = "Run", "Time", "CPU", "Peak memory"
    table = Table(f"A crawl of {pages:,} pages", *columns, caption=caption)
    for name, usage in usages.items():
        table.row(name, *figures(usage))
    table.row("its URLs as a list, with nothing left to do", *figures(as_a_list))
    ratio = usages["again, with nothing left to do"].seconds / as_a_list.seconds
    table.target("again within 3× the list's time", f"{ratio:.2f}×", ratio <= 3)
    memory = max(usage.memory for usage in usages.values())
    table.target("under 300 MB", megabytes(memory), memory < 300e6)
    return table
