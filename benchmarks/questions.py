"""How many calls and characters does an agent need to answer a question about a long page?"""

import asyncio
import gzip
import re
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks.checkout import THIS
from benchmarks.processes import worker
from benchmarks.report import BenchmarkError, Table

MOST_CALLS = 2
MOST_CHARACTERS = 8000

_PDF = Path("/usr/share/doc/bzip2/manual.pdf.gz")


class Question(NamedTuple):
    page: str
    find: str  # what the agent asks for, without knowing the answer
    answer: tuple[str, ...]  # phrases of the page, all of which the agent must get to see


def _ask(page, find, *answer):
    return Question(page if page.endswith(".pdf") else f"library/{page}.html", find, answer)


# A model wrote these before `find` existed.
FIRST = [
    _ask("subprocess", "run capture_output", "stdout and stderr will be captured"),
    _ask("stdtypes", "str.split maxsplit", "at most maxsplit splits are done (thus"),
    _ask("os", "makedirs when the directory already exists", "If exist_ok is False (the default)"),
    _ask("argparse", "disable abbreviated long options", "setting allow_abbrev to False"),
    _ask("logging", "basicConfig force", "existing handlers attached to the root logger are"),
    _ask("sqlite3", "default timeout of connect for a locked table", "Default five seconds"),
    _ask("datetime", "format code for day of the year", "Directive | Meaning", "%j | Day of the"),
    _ask("codecs", "aliases of cp1251", "Codec | Aliases", "cp1251 | windows-1251"),
    _ask("bzip2.pdf", "exit status for a corrupt file", "2 to indicate a corrupt compressed file"),
    _ask("bzip2.pdf", "default value of workFactor", "default value of 30"),
]
# And these after it had been tuned on those.
FRESH = [
    _ask("shutil", "copytree destination already exists", "If dirs_exist_ok is false"),
    _ask("functools", "lru_cache default size", "default value of 128"),
    _ask("socket", "listen backlog meaning", "number of unaccepted connections"),
    _ask("re", "make the dot match newlines", "match any character at all, including a newline"),
    _ask("multiprocessing", "restart pool workers after some tasks", "number of tasks a worker"),
    _ask("unittest", "stop at first failure", "Stop the test run on the first error or failure"),
    _ask("struct", "size of unsigned short", "Standard size", "H | unsigned short | integer | 2"),
    _ask("http", "status code for too many requests", "Enum Name", "429 | TOO_MANY_REQUESTS"),
    _ask("bzip2.pdf", "how to repair a damaged archive", "search for blocks in .bz2 files"),
    _ask("bzip2.pdf", "environment variables", "BZIP2 and BZIP, in that order"),
]
SETS = {"first": FIRST, "fresh": FRESH}


def answer_questions(site, work):
    if not _PDF.exists():
        raise BenchmarkError(f"{_PDF} is not installed; on Debian: apt install bzip2-doc")
    root = work / "questions"
    root.mkdir()
    (root / "library").symlink_to(site / "library")
    (root / "bzip2.pdf").write_bytes(gzip.decompress(_PDF.read_bytes()))
    with worker("mcp:serve", root=str(root), delay=0) as origin:
        base = origin.ready()
        origin.go()
        return asyncio.run(_table(base))


async def _table(base):
    from mcp import Client, StdioServerParameters

    caption = (
        "Model-written questions on Python's manual and on bzip2's, which is a PDF. The agent "
        "calls `fetch` with `find`. If that lacks the answer, it reads on from the first passage. "
        "Characters are those of the whole replies. Paging reads from the top to the answer."
    )
    columns = "`find`", "Set", "Page", "Calls", "Characters", "Calls by paging"
    table = Table("Questions on long pages", *columns, caption=caption)
    command = ["-m", "mhs.cli.main", "mcp", "--allow-private"]
    server = StdioServerParameters(command=sys.executable, args=command, env=THIS.environment())
    async with Client(server) as client:

        async def fetch(question, **arguments):
            result = await client.call_tool("fetch", {"url": f"{base}/{question.page}"} | arguments)
            if result.is_error:
                raise BenchmarkError(result.content[0].text)
            return result.content[0].text

        for name, questions in SETS.items():
            in_one = in_two = 0
            for question in questions:
                replies = await _by_finding(fetch, question)
                size, is_answered = sum(map(len, replies)), _has_answer(replies, question)
                in_two += is_answered and size <= MOST_CHARACTERS
                in_one += is_answered and size <= MOST_CHARACTERS and len(replies) == 1
                calls = len(replies) if is_answered else "no answer"
                paging = await _by_paging(fetch, question)
                table.row(question.find, name, Path(question.page).name, calls, f"{size:,}", paging)
            total = len(questions)
            what = f"the {name} set in {MOST_CALLS} calls and {MOST_CHARACTERS:,} characters each"
            table.target(what, f"{in_two} of {total}", in_two == total)
            table.aim(f"the {name} set in one call each", f"{in_one} of {total}", in_one == total)
    return table


async def _by_finding(fetch, question):
    replies = [await fetch(question, find=question.find)]
    best = re.search(r"start_index=(\d+)", replies[0])
    if best and not _has_answer(replies, question):
        room = MOST_CHARACTERS - len(replies[0]) - 600  # for the lines around the text
        replies.append(await fetch(question, start_index=int(best[1]), max_length=room))
    return replies


async def _by_paging(fetch, question):
    replies = [await fetch(question)]
    while not _has_answer(replies, question):
        following = re.search(r"To continue, .*start_index=(\d+)", replies[-1])
        if not following:
            raise BenchmarkError(f"{question.page} doesn't say {question.answer}")
        replies.append(await fetch(question, start_index=int(following[1])))
    return len(replies)


def _has_answer(replies, question):
    text = "".join(re.findall(r"<page-\w+>\n(.*)\n</page-", reply, re.S)[0] for reply in replies)
    plain = " ".join(re.sub(r"\]\(http[^)]*\)|[\\`*\[]", "", text).split())
    return all(phrase in plain for phrase in question.answer)
