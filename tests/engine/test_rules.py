"""The contract between the engine and a hop rule, and between the engine and a sink."""

import pytest

from mhs.engine.rules.base import Answer, HopRule, Parked
from mhs.http.hops import HopFailure
from tests.support import content
from tests.test_docs import blocks


class Scripted(HopRule):
    """Gives each URL's verdicts in turn, and notes what it is asked."""

    sees_successes = True

    def __init__(self):
        self.verdicts, self.resumes, self.statuses = {}, [], []

    def before(self, hop, control):
        self.resumes.append(lambda: control.resume(lambda: None))
        return self.verdicts[hop.url].pop(0) if self.verdicts.get(hop.url) else None

    def after(self, hop, reply):
        self.statuses.append(reply.status)


@pytest.fixture
def ruled(make_engine):
    rig, rule = make_engine(per_host=1), Scripted()
    usual = rig.engine.rule_book.rules_for
    rig.engine.rule_book.rules_for = lambda *asked: [rule, *usual(*asked)]
    return rig, rig.channel(), rule


def test_a_client_with_few_transfers_is_asked_about_before_the_next_turn(ruled):
    rig, busy, rule = ruled
    answer = Answer(b"HTTP/1.1 200 OK\r\n\r\n", b"stored")
    urls = [f"http://127.0.0.1/{number}" for number in range(1000)]
    rule.verdicts = {url: [answer] for url in urls}
    for url in urls[1:]:
        busy.fetch(url, rig.keep, url)
    rig.channel().fetch(urls[0], rig.keep, "light")
    rig.loop.settle()
    assert rig.results["light"].body == b"stored"
    assert len(rig.results) < len(urls)


def test_an_answer_takes_no_slot_and_meets_the_other_rules(ruled, origin):
    rig, channel, rule = ruled
    gate, first, second = origin.gate(), origin.url("/first"), origin.url("/second")
    rule.verdicts[first] = [Answer(b"HTTP/1.1 302 Found\r\nLocation: /second\r\n\r\n", b"")]
    rule.verdicts[second] = [Answer(b"HTTP/1.1 200 OK\r\nA: b\r\n\r\n", b"stored")]
    channel.fetch(gate.url, rig.keep, "holds the only slot")
    rig.run_until(lambda: gate.arrived)
    page = rig.wait_for(channel.fetch(first, rig.keep, "answered"))
    assert (page.body, page.final_url, page.headers["a"]) == (b"stored", second, "b")
    assert (len(origin.requests), rule.statuses) == (1, [302, 200])


def test_a_parked_hop_goes_when_it_is_resumed(ruled, origin):
    rig, channel, rule = ruled
    rule.verdicts[origin.url()] = [Parked(pytest.fail, "a test")]
    parked = channel.fetch(origin.url(), rig.keep, "parked")
    assert rig.wait_for(channel.fetch(origin.url("/echo"), rig.keep, "other")).ok
    assert parked.progress().state == "queued"
    rule.resumes[0]()
    assert rig.wait_for(parked).body == b"ok"


def test_a_rule_hears_that_its_parked_hop_was_cancelled(ruled, origin):
    rig, channel, rule = ruled
    heard = []
    rule.verdicts[origin.url()] = [Parked(lambda: heard.append("cancelled"), "a test")]
    parked = channel.fetch(origin.url(), rig.keep)
    rig.run_until(lambda: rule.resumes)
    parked.cancel()
    rule.resumes[0]()
    assert (heard, len(rule.resumes), rig.engine.account.pages) == (["cancelled"], 1, 0)


def test_a_rule_is_asked_at_every_hop(ruled, origin):
    rig, channel, rule = ruled
    rule.verdicts[origin.url("/echo")] = [HopFailure("blocked", "not there")]
    page = rig.wait_for(channel.fetch(origin.url("/redirect", to="/echo"), rig.keep))
    assert (page.error, page.message, len(origin.requests)) == ("blocked", "not there", 1)


def test_the_rule_in_the_docs_works(make_engine, origin):
    [code] = [each for each in blocks("docs/architecture.md", "python") if "HttpsOnlyRule" in each]
    names = {}
    exec(code, names)
    rig = make_engine()
    rig.engine.rule_book.rules_for = lambda *asked: [names["HttpsOnlyRule"]()]
    assert rig.wait_for(rig.channel().fetch(origin.url(), rig.keep)).error == "blocked"
    assert not origin.requests


def test_pausing_one_transfer_holds_back_its_sink_alone(make_engine, origin):
    class Pausing(list):
        def begin(self, head):
            self.transfer.pause()

        def write(self, data):
            self.append(data)

    rig, sink, url = make_engine(), Pausing(), origin.url("/bytes/3000000", seed=1)
    channel = rig.channel()
    sink.transfer = channel.fetch(url, rig.keep, "paused", sink=sink)
    rig.run_until(lambda: sink)
    assert rig.wait_for(channel.fetch(url, rig.keep, "other")).size == 3_000_000
    assert len(sink) == 1
    sink.transfer.resume()
    tail = rig.wait_for(sink.transfer).body
    assert b"".join([*sink, tail]) == content(3_000_000, 1)
