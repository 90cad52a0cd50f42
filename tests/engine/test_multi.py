"""Sockets in the selector: closed and reopened numbers, forks, idleness, and too few of them."""

import time

import pytest

from tests.engine.helpers import errors, run_script
from tests.support import content, wait_for


@pytest.mark.parametrize("selector", ["selectors2", "stdlib"])
@pytest.mark.parametrize("concurrency", [1, 8])
def test_a_server_that_closes_after_some_replies(embed, origin, selector, concurrency):
    expected = {
        origin.url("/bytes/50", seed=n, **{"close": 1} if n % 3 else {}): content(50, n)
        for n in range(90)
    }
    pages = embed(selector=selector).fetch_all(expected, concurrency, deadline=5)
    assert {page.url: page.body for page in pages} == expected


def closing_unannounced(origin):
    def answer(exchange):
        exchange.reply(200, "ok")
        exchange.close()

    return origin.route("/brief", answer)


def test_a_server_that_closes_without_saying_so(client, origin):
    url = closing_unannounced(origin)
    assert not errors(client.fetch_all([url] * 60, concurrency=1, deadline=5))


def test_waiting_costs_no_processor_time(client, origin, make_origin):
    assert client.fetch(closing_unannounced(make_origin())).ok
    before = time.thread_time()
    assert client.fetch(origin.url("/delay/0.2")).ok
    assert time.thread_time() - before < 0.05


@pytest.mark.parametrize("selector", ["selectors2", "stdlib"])
def test_a_forked_child_that_keeps_the_sockets_does_not_make_the_loop_spin(origin, selector):
    script = """
        import json, os, sys, time, mhs
        selector, brief, closing, slow = sys.argv[1:]
        with mhs.embedded(selector=selector) as client:
            client.fetch(brief)
            time.sleep(0.02)  # the origin's close arrives while the loop isn't running
            held, release = os.pipe()
            if not os.fork():
                os.close(release)
                os.read(held, 1)
                os._exit(0)
            before = time.process_time()
            pages = [client.fetch(url, deadline=5).ok for url in (closing, slow)]
            print(json.dumps([pages, time.process_time() - before]))
    """

    def close_after_a_moment(exchange):
        exchange.reply(200, "ok")
        exchange.pause(0.01)
        exchange.close()

    brief = origin.route("/brief", close_after_a_moment)
    pages, spent = run_script(
        script, selector, brief, origin.url(close=1), origin.url("/delay/0.2")
    )
    assert pages == [True, True]
    assert spent < 0.1


@pytest.mark.parametrize("selector", ["selectors2", "stdlib"])
def test_without_a_selector_that_can_be_nested(origin, selector):
    """gevent's patching takes these away."""
    script = """
        import select
        for name in ("epoll", "kqueue"):
            vars(select).pop(name, None)
        import json, sys, mhs
        selector, *urls = sys.argv[1:]
        with mhs.embedded(selector=selector) as client:
            pages = client.fetch_all(urls * 200, concurrency=300, deadline=8)
            print(json.dumps([page.text for page in pages]))
    """
    assert run_script(script, selector, origin.url(), origin.url(close=1)) == ["ok"] * 400


SHORT_OF_DESCRIPTORS = """
    import json, os, resource, sys, mhs
    limit, taken, *urls = sys.argv[1:]
    resource.setrlimit(resource.RLIMIT_NOFILE, (int(limit), int(limit)))
    with mhs.embedded(resolver="system") as client:
        held = [os.dup(0) for _ in range(int(taken))]
        pages = client.fetch_all(urls, concurrency=1000, deadline=8)
        print(json.dumps([page.error and page.message for page in pages]))
"""


@pytest.mark.parametrize("taken", [0, 40])
def test_more_hosts_than_descriptors(origin, resolver, taken):
    """With some `taken` by the program, idle connections are what must make room."""
    urls = [origin.url(host=f"n{n}.descriptors.test") for n in range(150)]
    assert run_script(SHORT_OF_DESCRIPTORS, 64, taken, *urls, env=resolver.env) == [None] * 150


def test_the_descriptor_limit_is_raised(origin):
    script = """
        import json, resource, sys, mhs
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 1000))
        with mhs.embedded() as client:
            print(json.dumps(sum(page.ok for page in client.fetch_all([sys.argv[1]] * 100))))
    """

    def answer_when_all_are_here(exchange):
        wait_for(lambda: origin.peak == 100)
        exchange.reply(200, "ok")

    assert run_script(script, origin.route("/all", answer_when_all_are_here)) == 100
