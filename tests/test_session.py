"""The session against a model of its rules, under any order of commands and outcomes."""

from dataclasses import dataclass

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from mhs import Request, RequestError
from mhs.session import Session
from tests.support.channel import ScriptedChannel

MAX_PAGES = 4
URLS = st.sampled_from(["http://a/", "http://b/", "http://c/", "http://me:secret@d/", "bad"])
OUTCOMES = {
    "ok": (200, None, "received", 0),
    "missing": (404, "http_status", "failed", 404),
    "cut off": (200, "truncated", "failed", 18),
    "late": (0, "deadline", "timeout", 28),
}


@dataclass
class Entry:
    deadline: float | None
    state: str
    code: int = 0


class SessionModel(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.channel = ScriptedChannel(MAX_PAGES)
        self.changes = 0
        self.session = Session(self.channel, self.changed)
        self.stack = {}
        self.arrivals = []
        self.one = False
        self.fetches = 0

    def changed(self):
        self.changes += 1

    def crown(self):
        if self.one and self.arrivals:
            del self.arrivals[1:]
            self.stack = {url: self.stack[url] for url in self.arrivals}

    @rule(one=st.booleans())
    def mode(self, one):
        self.session.set_mode(one)
        self.one = one
        self.crown()

    @rule(url=URLS, deadline=st.sampled_from([None, 5]))
    def get(self, url, deadline):
        request, old = Request(url, deadline=deadline), self.stack.get(url)
        decided = self.one and self.arrivals
        if not (decided or old) and len(self.stack) == MAX_PAGES:
            with pytest.raises(RequestError, match="max_pages"):
                self.session.get(request)
            return
        self.session.get(request)
        if decided or (old and old.deadline == deadline and not old.code):
            return
        self.fetches += 1
        self.arrivals = [other for other in self.arrivals if other != url]
        self.stack[url] = Entry(deadline, *(("failed", 3) if url == "bad" else ("connecting", 0)))

    @rule(url=URLS, as_shown=st.booleans())
    def kill(self, url, as_shown):
        self.session.kill(url.replace("secret", "***") if as_shown else url)
        self.stack.pop(url, None)
        self.arrivals = [other for other in self.arrivals if other != url]

    @precondition(lambda self: self.channel.running)
    @rule(index=st.integers(0, MAX_PAGES), outcome=st.sampled_from(list(OUTCOMES)))
    def finish(self, index, outcome):
        transfer, changes = self.channel.running[index % len(self.channel.running)], self.changes
        entry = self.stack[transfer.url]
        status, error, entry.state, entry.code = OUTCOMES[outcome]
        transfer.finish(status, error)
        assert self.changes == changes + 1
        if not error:
            self.arrivals.append(transfer.url)
            self.crown()

    @invariant()
    def the_stack_is_the_models(self):
        session = self.session
        assert [(page.url, page.state, page.code) for page in session] == [
            (url, entry.state, entry.code) for url, entry in self.stack.items()
        ]
        assert (len(session), session.available) == (len(self.stack), len(self.arrivals))
        assert (session.earliest and session.earliest.url) == next(iter(self.arrivals), None)
        assert {page.url for page in session if page.body} == set(self.arrivals)
        assert all(session.find(page.shown) is page for page in session)

    @invariant()
    def exactly_the_unfinished_pages_run(self):
        unfinished = [url for url, entry in self.stack.items() if entry.state == "connecting"]
        assert sorted(transfer.url for transfer in self.channel.running) == sorted(unfinished)
        assert self.session.unfinished == len(unfinished)
        assert self.channel.held_pages == len(self.stack) - len(unfinished)
        assert len(self.channel.started) == self.fetches

    def teardown(self):
        self.session.clear()
        assert (self.channel.running, self.channel.held_pages, self.channel.held_bytes) == (
            [],
            0,
            0,
        )


TestSessionModel = SessionModel.TestCase


def test_a_listing_passes_over_pages_that_lose_a_race_meanwhile():
    channel = ScriptedChannel()
    session = Session(channel, lambda: None)
    session.set_mode(one=True)
    for name in "abc":
        session.get(Request(f"http://{name}/"))
    listing = iter(session)
    assert next(listing).url == "http://a/"
    channel.running[2].finish()
    assert [(page.url, page.state) for page in listing] == [("http://c/", "received")]
