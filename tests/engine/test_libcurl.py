"""Facts about pycurl and libcurl that the engine's design rests on, without the engine.

A failure here means that a new release behaves differently: look at the module that is named.
"""

import contextlib
import time

import pycurl
import pytest

from tests.support import wait_for


@pytest.fixture
def curl():
    with contextlib.closing(pycurl.Curl()) as curl:
        curl.setopt(pycurl.PROXY, "")
        curl.setopt(pycurl.WRITEFUNCTION, len)
        yield curl


@pytest.fixture
def multi():
    with contextlib.closing(pycurl.CurlMulti()) as multi:
        yield multi


def get(curl, url):
    curl.setopt(pycurl.URL, url)
    curl.perform()
    return curl.getinfo(pycurl.RESPONSE_CODE)


def error_of(curl, url):
    with pytest.raises(pycurl.error) as caught:
        get(curl, url)
    return caught.value.args[0]


def test_urls_must_be_normalised_first(curl, origin):  # urls.py
    assert error_of(curl, origin.url("/a b")) == pycurl.E_URL_MALFORMAT
    with pytest.raises(UnicodeEncodeError):
        curl.setopt(pycurl.URL, origin.url("/é"))


def test_the_protocol_mask_keeps_files_out(curl, tmp_path):  # options.py
    curl.setopt(pycurl.PROTOCOLS, pycurl.PROTO_HTTP)
    assert error_of(curl, tmp_path.as_uri()) == pycurl.E_UNSUPPORTED_PROTOCOL


def test_an_error_status_is_a_success_and_a_short_body_is_not(curl, origin):  # core.py
    assert get(curl, origin.url("/status/404")) == 404
    assert error_of(curl, origin.url("/truncated/10")) == pycurl.E_PARTIAL_FILE
    assert curl.getinfo(pycurl.RESPONSE_CODE) == 200


def test_adding_a_handle_asks_for_the_timer_at_once(curl, multi, origin):  # multi.py
    timeouts = []
    multi.setopt(pycurl.M_TIMERFUNCTION, timeouts.append)
    curl.setopt(pycurl.URL, origin.url())
    multi.add_handle(curl)
    assert timeouts == [0]


def test_event_bits_are_those_of_the_selectors():  # multi.py
    assert (pycurl.POLL_IN, pycurl.POLL_OUT, pycurl.POLL_INOUT) == (1, 2, 3)
    assert (pycurl.CSELECT_IN, pycurl.CSELECT_OUT) == (1, 2)


def test_a_kept_socket_is_withdrawn_after_each_request(curl, multi, origin):  # multi.py
    watched, withdrawn, opened = set(), [], []

    def note(what, fd, *_):
        (withdrawn.append if what == pycurl.POLL_REMOVE else watched.add)(fd)

    def step():
        for fd in [pycurl.SOCKET_TIMEOUT, *watched]:
            multi.socket_action(fd, 0)
        return multi.info_read()[1]

    multi.setopt(pycurl.M_SOCKETFUNCTION, note)
    curl.setopt(pycurl.SOCKOPTFUNCTION, lambda fd, _: opened.append(fd) or 0)
    for gate in origin.gate(), origin.gate():
        curl.setopt(pycurl.URL, gate.url)
        multi.add_handle(curl)
        # libcurl announces a socket only if it has to wait for it.
        wait_for(lambda gate=gate: step() or gate.arrived)
        gate.release()
        wait_for(step)
        multi.remove_handle(curl)
    [socket] = opened
    assert withdrawn.count(socket) >= 2


def test_which_callbacks_see_a_kept_connection(curl, origin):  # handle.py
    calls = []
    curl.setopt(pycurl.SOCKOPTFUNCTION, lambda *_: calls.append("socket") or 0)
    curl.setopt(pycurl.PREREQFUNCTION, lambda *_: calls.append("request") or 0)
    assert get(curl, origin.url()) == get(curl, origin.url()) == 200
    assert calls == ["socket", "request", "request"]


def test_a_post_is_sent_again_when_a_kept_connection_dies(curl, origin):  # handle.py
    get(curl, origin.url())
    curl.setopt(pycurl.POSTFIELDS, b"x")
    assert error_of(curl, origin.url("/echo", fault="cut")) == pycurl.E_GOT_NOTHING
    assert len(origin.seen("/echo")) == 2


def test_a_handle_keeps_its_cookies_through_a_reset(curl, origin):  # handle.py
    curl.setopt(pycurl.COOKIEFILE, "")
    get(curl, origin.url("/set-cookie", a="1"))
    curl.reset()
    assert curl.getinfo(pycurl.INFO_COOKIELIST)


def test_sizes_count_bytes_on_the_wire(curl, origin):  # handle.py
    curl.setopt(pycurl.ACCEPT_ENCODING, "")
    get(curl, origin.url("/bomb/1"))
    length = curl.getinfo(pycurl.CONTENT_LENGTH_DOWNLOAD_T)
    assert 0 < curl.getinfo(pycurl.SIZE_DOWNLOAD_T) == length < 10_000
    get(curl, origin.url(chunked=1))
    assert curl.getinfo(pycurl.CONTENT_LENGTH_DOWNLOAD_T) == -1


def test_retry_after_is_read_in_both_forms_and_not_kept(curl, origin):  # core.py
    def retry_after(**query):
        get(curl, origin.url("/status/429", **query))
        return curl.getinfo(pycurl.RETRY_AFTER)

    date = time.strftime("%a, %d %b %Y %H:%M:%S GMT", time.gmtime(time.time() + 100))
    assert 80 < retry_after(retry_after=date) <= 100
    assert (retry_after(retry_after=7), retry_after()) == (7, 0)
