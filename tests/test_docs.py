"""The docs name every option and error, link to what exists, and their Python examples run."""

import json
import re
import sys
import types

import pytest

import mhs
from mhs.bulk.formats import FORMATS
from mhs.cli.main import COMMANDS
from mhs.errors import FAILURES
from mhs.request import OPTION_NAMES, request_from_json
from tests.bulk.conftest import run_here
from tests.support import ROOT, free_port

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "benchmarks/README.md"]


def read(name):
    return (ROOT / name).read_text(encoding="utf-8")


def blocks(name, language):
    return re.findall(rf"^```{language}\n(.*?)^```", read(name), re.M | re.S)


def prose(path):
    return re.sub(r"^```.*?^```", "", path.read_text(encoding="utf-8"), flags=re.M | re.S)


def test_every_option_and_error_has_its_row():
    rows = re.findall(r"^\| `(\w+)` \|", read("docs/requests.md"), re.M)
    assert sorted(rows) == sorted([*OPTION_NAMES, *FAILURES])


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_is_on_the_page_of_commands(command):
    flags = set(re.findall(r"(?<![\w-])--?[a-zA-Z][\w-]*", run_here(command, "--help")[1]))
    page = read("docs/commands.md")
    assert f"`mhs {command}" in page
    assert {flag for flag in flags if not re.search(f"`{flag}[ `]", page)} == {"-h", "--help"}


def test_the_error_table_gives_the_right_codes_and_retries():
    table = re.findall(
        r"^\| `(\w+)` \|.*\|( yes)? \| `Error (\d+)` \|$", read("docs/requests.md"), re.M
    )
    assert len(table) > 15
    for name, retried, code in table:
        assert FAILURES[name][:2] == (int(code), bool(retried)), name


def test_the_public_python_names_are_documented():
    names = {*mhs.__all__, *vars(mhs.Result), *vars(mhs.Client)} - {
        "facts",
        "finer_cause",
    }  # for frames alone
    text = read("docs/python.md")
    assert [n for n in names if n[0] != "_" and not re.search(rf"[`.]{n}\b", text)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, _, anchor in (x.partition("#") for x in re.findall(r"\]\((\S+?)\)", prose(page))):
        if "://" in target:
            continue
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", prose(path), re.M)
            slugs = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
            assert anchor in slugs, f"{target}#{anchor}"


def test_the_readme_lists_every_page():
    assert [
        p.name for p in ROOT.glob("docs/*.md") if f"docs/{p.name}" not in read("README.md")
    ] == []


def test_the_two_forms_of_a_request_are_the_same():
    [python], [text] = blocks("docs/requests.md", "python"), blocks("docs/requests.md", "json")
    assert eval(python) == request_from_json(json.loads(text))


@pytest.mark.parametrize(
    "code",
    blocks("README.md", "python")
    + blocks("docs/python.md", "python")
    + blocks("docs/adapters.md", "python")[:2],
)
def test_python_examples_run(code, server, origin, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    url = origin.url("/text", body="hello")
    exec(code.replace("2000", str(server.user_port)), {"url": url, "urls": [url], "mirrors": [url]})
    assert url in capsys.readouterr().out


def test_the_readme_exchange_is_real(line, origin):
    [transcript] = blocks("README.md", "console")
    origin.page("/mhs/version.py", read("mhs/version.py"))
    transcript = transcript.replace(":8000", f":{origin.port}").replace(":8001", f":{free_port()}")
    for exchange in transcript.split("\n> ")[1:]:
        request, *reply = exchange.splitlines()
        line.send(request)
        assert [line.line() for _ in reply] == reply


def test_the_example_format_is_one_file_and_one_row(origin, tmp_path, monkeypatch):
    [code] = [x for x in blocks("docs/architecture.md", "python") if "TitleFormat" in x]
    module = types.ModuleType("mhs.bulk.formats.titles")
    exec(code, vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setitem(FORMATS, "titles", "TitleFormat")
    url = origin.page("/a.html", "<title>Hello</title>text", headers={"Content-Type": "text/html"})
    for _ in range(2):
        assert run_here("fetch", url, "-o", tmp_path, "--format=titles")[0] == 0
    assert [file.read_text() for file in tmp_path.glob("*/a.html.txt")] == ["Hello"]
    assert len(origin.requests) == 1
