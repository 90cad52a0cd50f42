"""`queue` and `tag`, and the shorthands for a query and a body."""

import io
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import pytest

import mhs


def test_a_queue_grows_while_it_is_read(client, origin):
    depths = []
    with client.queue(concurrency=3) as queue:
        queue.add(mhs.Request(origin.url(), tag=0))
        for page in queue:
            depths.append(page.tag)
            for _ in range(2 if page.tag < 3 else 0):
                queue.add(origin.url(), tag=page.tag + 1)
    assert sorted(depths) == [0] + [1] * 2 + [2] * 4 + [3] * 8


def test_a_queue_can_be_left_and_taken_up_again(client, origin):
    with client.queue(concurrency=1) as queue:
        assert list(queue) == []
        for n in range(3):
            queue.add(origin.url(), tag=n)
        assert (next(iter(queue)).tag, len(queue), len(origin.requests)) == (0, 2, 1)
        assert [page.tag for page in queue] == [1, 2]


def test_closing_a_queue_cancels_the_rest(client, origin):
    gate = origin.gate()
    with client.queue() as queue:
        queue.add(gate.url)
        queue.add(origin.url("/delay/0.1"))
        assert next(iter(queue)).text == "ok"
        gate.wait()
    gate.wait_for_hangup()
    with pytest.raises(mhs.Error, match="queue is closed"):
        queue.add(gate.url)


def test_another_thread_may_add_while_the_reader_waits(origin):
    gate = origin.gate()
    with ThreadPoolExecutor() as pool, mhs.embedded() as client, client.queue() as queue:
        queue.add(gate.url)
        reading = pool.submit(next, queue)
        gate.wait()
        queue.add(origin.url(), tag="late")
        assert reading.result(30).tag == "late"


def test_the_nearest_option_wins_in_a_queue(client, origin):
    with client.queue(headers={"a": "queue", "b": "queue", "c": "queue"}, params={"k": 1}) as queue:
        request = mhs.Request(origin.url("/echo"), headers={"a": "request"})
        queue.add(request, headers={"a": "add", "b": "add"})
        [seen] = [page.json() for page in queue]
    assert [seen["headers"][name] for name in "abc"] == ["request", "add", "queue"]
    assert seen["target"] == "/echo?k=1"


def test_a_tag_comes_back_from_every_method(client, origin):
    tag = object()
    request = mhs.Request(origin.url(), tag=tag)
    with client.stream(request) as reply:
        pages = [reply, client.fetch(request), *client.fetch_all([request], timeout=30)]
    pages += [client.first([origin.url("/stall"), request]), client.download(request, io.BytesIO())]
    assert [page.tag for page in pages] == [tag] * 5
    assert (client.fetch("bad", tag=0).tag, client.fetch(origin.url()).tag) == (0, None)


def test_params_json_and_data(client, origin):
    url, params = origin.url("/echo", a=1) + "#part", {"q": "é &", "n": [1, 2], "gone": None}
    pages = [client.fetch(url, params=params), client.fetch(mhs.Request(url, params=params))]
    pages += client.fetch_all([url], params=params)
    assert {page.json()["target"] for page in pages} == {"/echo?a=1&q=%C3%A9+%26&n=1&n=2"}

    def sent(*request, **options):
        seen = client.fetch(*request, **options).raise_for_status().json()
        return seen["method"], seen["headers"]["content-type"], seen["body"]

    assert sent(url, json={"a": [None]}) == ("POST", "application/json", '{"a":[null]}')
    form = "application/x-www-form-urlencoded"
    assert sent(mhs.Request(url, data={"a": "b c"})) == ("POST", form, "a=b+c")
    values = [bytearray(b"x"), Decimal("1.5"), Path("p"), True]
    assert sent(url, data={"a": values})[2] == "a=x&a=1.5&a=p&a=True"
    assert sent(url, json=[], method="PUT", headers={"content-type": "a/b"}) == ("PUT", "a/b", "[]")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"json": 1, "body": "x"}, "only one of"),
        ({"json": {1j}}, "json can't be encoded"),
        ({"data": {"a": {"b": 1}}}, "data must map"),
        ({"params": ["ab"]}, "params must map"),
        ({"data": {"f": io.BytesIO(b"hello")}}, "has a BytesIO: read the file"),
        ({"data": {"f": ("a.txt", io.StringIO("hello"))}}, "has a StringIO"),
        ({"data": io.BytesIO(b"a\n")}, "has a BytesIO"),
        ({"params": {"a": iter("ab")}}, "params must map"),
        ({"params": {"a": object()}}, "params must map"),
        ({"params": {None: 1}}, "params must map"),
    ],
)
def test_bad_shorthands_are_named(options, message):
    with pytest.raises(mhs.RequestError, match=message):
        mhs.Request("http://127.0.0.1/", **options)


def test_raise_for_status_names_the_failure_and_no_password(origin):
    url = origin.url("/status/404").replace("//", "//me:secret@")
    with mhs.embedded() as client, pytest.raises(mhs.FetchError, match="status 404") as caught:
        client.fetch(url).raise_for_status()
    assert caught.value.result.status == 404 and "secret" not in str(caught.value)
