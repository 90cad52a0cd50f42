"""What only the blocking client has to cope with: absences, Ctrl-C, forks and threads."""

import io
import subprocess
import sys
import time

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


def test_ctrl_c_is_raised_wherever_it_strikes_and_the_client_goes_on(opener, origin):
    assert (
        run(f"""
import mhs, signal, itertools
signal.signal(signal.SIGALRM, signal.default_int_handler)
client = {opener}
for n in range(1, 25):
    try:
        signal.setitimer(signal.ITIMER_REAL, n / 1000)
        for page in client.fetch_all(itertools.repeat({origin.url("/bytes/200000")!r}, 5000), 4):
            assert page.ok, page.message
        print("not interrupted")
    except KeyboardInterrupt:
        pass
print(client.fetch({origin.url("/text", body="fine")!r}).text)
client.close()
""")
        == "fine\n"
    )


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


def test_a_client_that_is_in_use_refuses(origin):
    with mhs.embedded() as client, pytest.raises(mhs.Error, match="in use"):
        client.download(origin.url("/stall"), io.BytesIO(), lambda _: client.fetch(origin.url()))


def test_embedded_takes_a_file_and_keywords(origin, tmp_path):
    (tmp_path / "mhs.ini").write_text("[engine]\nuser_agent = from-file\nmax_body = 5\n")
    with mhs.embedded(tmp_path / "mhs.ini", max_body="1MiB") as client:
        assert "from-file" in client.fetch(origin.url("/echo")).text
    with pytest.raises(mhs.ConfigError, match="did you mean 'per_host'"):
        mhs.embedded(perhost=1)


def test_a_remote_client_loads_neither_libcurl_nor_asyncio():
    assert run("import mhs, sys; print({'pycurl', 'asyncio'} & sys.modules.keys())") == "set()\n"
