"""Reading only a part of a page, and pages that stand in for another."""

import json
import re

import pytest

from mhs.content.markdown import MarkdownOptions
from tests.content.documents import make_pdf
from tests.mcp.agent import HTML, agent_with

SECTIONS = "".join(
    f"<h2 id=s{n}>Section {n}</h2><p>Fact{n} is <a href=/{n}>here</a>. {'More text. ' * 30}"
    for n in range(30)
)
PAGE = f"<nav><h2 id=menu>Menu</h2><p>Zebras {'and so on ' * 9}</nav><main>{SECTIONS}</main>"


@pytest.fixture(scope="module")
def agent(portal):
    with agent_with(portal) as agent:
        yield agent


def refresh_to(target):
    return f'<meta http-equiv=refresh content="0; url={target}">Redirecting…'


def follow_hint(agent, answer, **more):
    hint = answer.text.rpartition("call fetch with ")[2]
    named = {name: json.loads(value) for name, value in re.findall(r'(\w+)=("\S+"|\w+)', hint)}
    return agent.call("fetch", **named | more)


def test_every_way_to_read_less_uses_one_request(agent, origin):
    url = origin.page("/page", PAGE, headers=HTML)
    first = agent.call("fetch", url=url)
    assert all(way in first.text for way in ("find=", "outline=true", "#fragment", "links=false"))
    assert "find=" not in follow_hint(agent, first).text
    [section] = agent.call("fetch", url=f"{url}#s7").pages
    assert section.startswith("## Section 7")
    assert "Section 8" not in section
    [outline] = agent.call("fetch", url=url, outline=True).pages
    start, size = map(int, re.search(r"Section 7 \(start_index=(\d+), (\d+)", outline).groups())
    assert agent.call("fetch", url=url, start_index=start, max_length=size).pages == [section]
    [found] = agent.call("fetch", url=url, find="fact7").pages
    assert found == f"--- start_index={start}, in: Section 7\n{section}"
    assert "Zebras" in agent.call("fetch", url=url, whole_page=True).pages[0]
    assert "Fact0 is here." in agent.call("fetch", url=url, links=False).pages[0]
    assert len(origin.requests) == 1


@pytest.mark.parametrize("arguments", [{}, {"links": False}, {"whole_page": True}])
@pytest.mark.parametrize("words", ["fact20", "zebra"])
def test_a_passage_is_where_its_answer_says(agent, origin, arguments, words):
    answer = agent.call("fetch", url=origin.page("/", PAGE, headers=HTML), find=words, **arguments)
    start, passage = re.fullmatch(r"--- start_index=(\d+).*?\n(.*)", answer.pages[0], re.S).groups()
    again = follow_hint(agent, answer, start_index=int(start), max_length=len(passage))
    assert again.pages == [passage]
    assert words in passage.lower()


@pytest.mark.parametrize("fragment", ["s3", "menu"])
def test_a_section_is_continued_to_its_end(agent, origin, fragment):
    url = origin.page("/page", PAGE, headers=HTML) + f"#{fragment}"
    answers = [agent.call("fetch", url=url, max_length=60)]
    while "To continue" in answers[-1].text:
        answers.append(follow_hint(agent, answers[-1], max_length=60))
    assert len(answers) > 1
    assert ["".join(answer.pages[0] for answer in answers)] == agent.call("fetch", url=url).pages
    assert ("outside the main content" in answers[0].text) == (fragment == "menu")
    assert len(origin.requests) == 1


def test_a_fragment_narrows_a_search_and_a_missing_one_is_said(agent, origin):
    url = origin.page("/page", PAGE, headers=HTML)
    assert "Nothing in the fragment's" in agent.call("fetch", url=f"{url}#s1", find="fact2").text
    answer = agent.call("fetch", url=f"{url}#s299")
    assert "the page has no '#s299'; did you mean '#s29'?" in answer.text
    assert answer.pages[0].startswith("## Section 0")
    assert "Note" not in agent.call("fetch", url=f"{url}#:~:text=Fact").text
    assert agent.call("fetch", url=f"{url}#s7", raw=True, max_length=5).pages == ["<nav>"]


def test_sections_of_one_page_in_a_batch(agent, origin):
    url = origin.page("/page", PAGE, headers=HTML)
    answer = agent.call("fetch_many", urls=[f"{url}#s2", f"{url}#s1"], links=False)
    assert [page[:27] for page in answer.pages] == [
        f"## Section {n}\n\nFact{n} is here" for n in (2, 1)
    ]
    assert len(origin.requests) == 1


def test_a_page_of_a_pdf(agent, origin):
    url = origin.page(
        "/a", make_pdf("One", "Two", "End"), headers={"Content-Type": "application/pdf"}
    )
    assert agent.call("fetch", url=f"{url}#page=2").pages == ["[Page 2]\n\nTwo"]
    assert "it has #page=1 to #page=3" in agent.call("fetch", url=f"{url}#page=4").text


def test_the_answer_says_when_much_was_left_out(agent, origin):
    url = origin.page("/", f"<nav>{'Menu ' * 99}</nav><main>{'Text ' * 99}</main>", headers=HTML)
    assert re.search(r"50% .* whole_page=true", agent.call("fetch", url=url).text)
    assert "left out" not in agent.call("fetch", url=url, whole_page=True).text


def test_a_refresh_gives_its_target_and_a_loop_ends(agent, origin):
    target = origin.page("/new", PAGE, headers=HTML)
    old = origin.page("/old", refresh_to("new"), headers=HTML)
    answer = agent.call("fetch", url=f"{old}#s4")
    assert answer.text.startswith(f"URL: {target}\n")
    assert answer.pages[0].startswith("## Section 4")
    assert "Fact9" in agent.call("fetch", url=old, find="fact9").text
    assert len(origin.requests) == 2
    assert agent.call("fetch", url=old, raw=True).pages == [refresh_to("new")]
    origin.page("/b", refresh_to("a"), headers=HTML)
    loop = origin.page("/a", refresh_to("b"), headers=HTML)
    assert "Error: too_many_redirects" in agent.call("fetch", url=loop).text


def test_the_flags_and_robots_txt_hold_for_the_target_of_a_refresh(portal, origin):
    origin.page("/robots.txt", "User-agent: *\nDisallow: /closed")
    origin.page("/open", "<p>a<p class=b>b <i>c</i>", headers=HTML)
    to_open, to_closed = (
        origin.page(f"/to-{name}", refresh_to(name), headers=HTML) for name in ("open", "closed")
    )
    with agent_with(portal, markdown=MarkdownOptions(select=".b", drop="i"), robots=True) as agent:
        assert agent.call("fetch", url=to_open).pages == ["b"]
        assert agent.call("fetch", url=to_open, whole_page=True).pages == ["a\n\nb"]
        assert "Error: robots" in agent.call("fetch", url=to_closed).text
    assert origin.seen("/closed") == []
