"""What only the blocking client has to cope with: absences, Ctrl-C, forks and threads."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import mhs


@pytest.fixture(params=["connect", "embedded"])
def opener(request, server):
    """Source text that makes a client."""
    return (
        f"mhs.connect(port={server.user_port})" if request.param == "connect" else "mhs.embedded()"
    )


def run(program):
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_time_in_the_loop_body_times_nothing_out(origin):
    urls = [origin.url(), origin.url("/redirect", to=origin.url(), delay=0.1)]
    with mhs.embedded() as client:
        pages = client.fetch_all(urls, timeout=1)
        assert next(pages).ok
        time.sleep(1.1)  # the caller's own work
        assert next(pages).ok


def test_ctrl_c_at_any_line_never_mixes_pages_up(opener, origin):
    program = f"""
import mhs, random, sys
def text(word): return {origin.url("/text")!r} + "?body=" + word
def strike(frame, event, _):
    global countdown
    if "mhs" not in frame.f_code.co_filename or frame.f_code.co_name == "__del__":
        return None
    countdown -= event == "line"
    if not countdown:
        raise KeyboardInterrupt
    return strike
client, struck = {opener}, 0
for n in random.Random(1).sample(range(1, 500), 120):
    countdown = n
    sys.settrace(strike)
    try:
        for page in client.fetch_all(map(text, "abcdefgh"), 4):
            assert page.url == text(page.text), page.message
    except KeyboardInterrupt:
        struck += 1
    finally:
        sys.settrace(None)
    assert client.fetch(text(str(n)), deadline=20).text == str(n)
client.close()
print(struck)
"""
    assert run(program) == "120\n"


def test_the_collector_may_close_an_abandoned_loop_at_any_time(opener, origin):
    gate = origin.gate()
    program = f"""
import gc, mhs
def text(word): return {origin.url("/text")!r} + "?body=" + word
with {opener} as client:
    for threshold in range(1, 60):
        gc.disable()
        cycle = [client.fetch_all([text("x"), {gate.url!r}])]
        next(cycle[0])
        cycle.append(cycle)
        del cycle
        gc.set_threshold(gc.get_count()[0] + threshold)
        gc.enable()
        pages = list(client.fetch_all(map(text, "abc"), deadline=20))
        assert [page.url for page in pages] == [text(page.text) for page in pages]
        gc.collect(1)
print("fine")
"""
    assert run(program) == "fine\n"


def test_close_from_another_thread_ends_a_call(server, origin):
    gate = origin.gate()
    with mhs.connect(port=server.user_port) as client, ThreadPoolExecutor() as pool:
        call = pool.submit(client.fetch, gate.url)
        gate.wait()
        client.close()
        with pytest.raises(mhs.Error, match="closed"):
            call.result(30)
    gate.wait_for_hangup()


def test_a_slow_input_does_not_hold_back_its_first_requests(server, origin):
    def urls():
        time.sleep(0.02)  # the input's own work
        yield origin.url()
        origin.wait_for_requests()

    with mhs.connect(port=server.user_port) as client:
        assert [page.ok for page in client.fetch_all(urls())] == [True]


def test_a_forked_child_gets_its_own_back_end(opener, origin):
    assert (
        run(f"""
import mhs, os, warnings
warnings.simplefilter("ignore", DeprecationWarning)
with {opener} as client:
    url = {origin.url("/text", body="fine")!r}
    client.fetch(url)
    if not os.fork():
        print(client.fetch(url).text, flush=True)
        client.close()
        os._exit(0)
    os.wait()
    print(client.fetch(url, timeout=10).text)
""")
        == "fine\nfine\n"
    )


def test_a_signal_handler_may_not_use_the_client_that_it_interrupts(opener, origin):
    program = f"""
import mhs, signal
with {opener} as client:
    signal.signal(signal.SIGALRM, lambda *_: client.fetch({origin.url()!r}))
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    try:
        client.fetch({origin.url("/stall")!r})
    except mhs.Error as error:
        print(error)
"""
    assert "in use" in run(program)


def test_embedded_takes_a_file_and_keywords(origin, tmp_path):
    (tmp_path / "mhs.ini").write_text("[engine]\nuser_agent = from-file\nmax_body = 5\n")
    with mhs.embedded(tmp_path / "mhs.ini", max_body="1MiB") as client:
        assert "from-file" in client.fetch(origin.url("/echo")).text
    with pytest.raises(mhs.ConfigError, match="did you mean 'per_host'"):
        mhs.embedded(perhost=1)
    with pytest.raises(mhs.ConfigError, match="did you mean 'max_post'"):
        mhs.embedded(max_pots=1)


def test_a_remote_client_loads_neither_libcurl_nor_asyncio():
    assert run("import mhs, sys; print({'pycurl', 'asyncio'} & sys.modules.keys())") == "set()\n"
