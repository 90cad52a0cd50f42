"""Threads that share a blocking client."""

import io
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import mhs
from tests.client.test_blocking import opener, run  # noqa: F401
from tests.support import content


@pytest.fixture(params=["connect", "embedded"])
def shared(request, server):
    """A client, and a pool of threads that ends after it."""
    client = mhs.embedded() if request.param == "embedded" else mhs.connect(port=server.user_port)
    with ThreadPoolExecutor(40) as pool, client:
        yield client, pool


def test_each_thread_gets_its_own_pages(shared, origin):
    client, pool = shared

    def work(n):
        url = origin.url("/text", body=n)
        with client.stream(url) as reply:
            pages = [client.fetch(url), client.first([url]), *client.fetch_all([url] * 3, 1)]
            return [reply.read().decode(), *(page.text for page in pages)]

    assert list(pool.map(work, range(120))) == [[str(n)] * 6 for n in range(120)]


def test_the_others_go_on_when_the_first_thread_leaves(shared, origin):
    client, pool = shared
    gates, calls = [origin.gate(size) for size in (1, 2, 3)], []
    for gate in gates:
        calls.append(pool.submit(client.fetch, gate.url))
        gate.wait()
    for gate, call in zip(gates, calls, strict=True):
        gate.release()
        assert call.result(30).body == gate.body


def test_close_ends_every_thread_s_call(shared, origin):
    client, pool = shared
    gate = origin.gate()
    calls = [pool.submit(client.fetch, gate.url) for _ in range(5)]
    gate.wait(5)
    client.close()
    assert {str(call.exception(30)) for call in calls} == {"the client is closed"}


def test_another_thread_may_close_a_stream(shared, origin):
    client, pool = shared
    gate = origin.gate(after=0)
    reply = client.stream(gate.url)
    reading = pool.submit(reply.read)
    assert client.fetch(origin.url()).ok
    reply.close()
    assert str(reading.exception(30)) == "the stream is closed"
    gate.wait_for_hangup()


def test_a_blocked_file_holds_up_only_its_own_thread(shared, origin):
    client, pool = shared
    blocked, free, writers = threading.Event(), threading.Event(), set()

    class Slow(io.BytesIO):
        def write(self, data):
            writers.add(threading.get_ident())
            blocked.set()
            assert free.wait(30)
            return super().write(data)

    file = Slow()
    download = pool.submit(client.download, origin.url("/bytes/9000000"), file)
    assert blocked.wait(30) and client.fetch(origin.url()).ok
    pool.submit(client.fetch, origin.url("/stall"))
    free.set()
    assert download.result(30).ok and file.getvalue() == content(9000000) and len(writers) == 1


def test_ctrl_c_at_any_line_leaves_no_thread_stuck(opener, origin):  # noqa: F811
    program = f"""
import mhs, sys, threading
def text(word): return {origin.url("/text")!r} + "?body=" + word
def strike(frame, event, _):
    global countdown
    if "mhs" not in frame.f_code.co_filename or frame.f_code.co_name == "__del__":
        return None
    countdown -= event == "line"
    if not countdown:
        raise KeyboardInterrupt
    return strike
def other():
    while going:
        try:
            page = client.fetch(text("other"))
            assert page.text == "other" or page.message == "the client was interrupted", page
        except mhs.Error as error:
            assert "interrupted" in str(error)
client, going = {opener}, True
thread = threading.Thread(target=other, daemon=True)
thread.start()
for n in range(1, 150):
    countdown = n
    sys.settrace(strike)
    try:
        assert client.fetch(text("main")).text == "main"
    except KeyboardInterrupt:
        pass
    finally:
        sys.settrace(None)
going = False
thread.join()
print(client.fetch(text("fine")).text)
client.close()
"""
    assert run(program) == "fine\n"


def test_greenlets_share_a_client_and_time_out_alone(opener, origin):  # noqa: F811
    pytest.importorskip("gevent")
    program = f"""
from gevent import monkey; monkey.patch_all()
import gevent, mhs
def impatient():
    with gevent.Timeout(0.2, False):
        client.fetch({origin.url("/stall")!r})
with {opener} as client:
    first = gevent.spawn(impatient)
    others = [gevent.spawn(client.fetch, {origin.url("/delay/0.4")!r}) for _ in range(5)]
    print(*(other.get().text for other in others))
"""
    assert run(program) == "ok ok ok ok ok\n"
