import asyncio
from collections import Counter
from itertools import islice

import pytest

import mhs
from mhs.client import host_order
from mhs.client.host_order import HostOrder, order_for


def urls_of(**counts):
    """The hosts take turns."""
    numbered = sorted((n, host) for host, count in counts.items() for n in range(count))
    return [f"http://{host}/{number}" for number, host in numbered]


def hosts_of(urls):
    return "".join(url.split("/")[2] for url in urls)


def test_the_longest_hosts_begin_with_their_share_and_keep_their_slots():
    order = HostOrder(urls_of(a=1, b=2, c=5, d=2), 4)
    assert hosts_of(islice(order, 4)) == "ccbd"
    order.note_finished("http://d/0")
    assert next(order) == "http://d/1"
    order.note_finished("http://d/1")
    assert hosts_of(order) == "acbcc"


def test_a_list_of_several_parts_gives_each_url_once_and_in_its_hosts_order(monkeypatch):
    monkeypatch.setattr(host_order, "_PART", 7)
    urls, given = urls_of(a=20, b=3, c=9), []
    order = HostOrder(urls, 3)
    for url in order:
        given.append(url)
        order.note_finished(url)
    assert sorted(given, key=lambda url: hosts_of([url])) == sorted(
        urls, key=lambda url: hosts_of([url])
    )


def test_an_iterator_and_a_single_slot_keep_their_order():
    urls = urls_of(a=2, b=5)
    assert order_for(iter(urls), 2) is order_for(urls, 1) is None


def test_an_entry_that_is_no_url_is_still_refused(origin):
    with mhs.embedded() as client, pytest.raises(mhs.RequestError, match="not int"):
        list(client.fetch_all([origin.url(), 7, mhs.Request(origin.url())], concurrency=2))


def blocking(urls):
    with mhs.embedded(max_transfers=2) as client:
        return list(client.fetch_all(urls, concurrency=2))


def with_asyncio(urls):
    async def main():
        async with mhs.aio.embedded(max_transfers=2) as client:
            return [page async for page in client.fetch_all(urls, concurrency=2)]

    return asyncio.run(main())


@pytest.mark.parametrize("fetch_all", [blocking, with_asyncio])
def test_a_shuffled_list_needs_one_connection_for_each_host(fetch_all, make_origin):
    origins = [make_origin() for _ in range(20)]  # more than the engine keeps connections
    urls = [origin.url(n=number) for number in range(4) for origin in origins]
    assert Counter(page.url for page in fetch_all(urls) if page.ok) == Counter(urls)
    # At the end, the slot that has nothing left joins the last host.
    assert sum(origin.connections for origin in origins) <= len(origins) + 1
