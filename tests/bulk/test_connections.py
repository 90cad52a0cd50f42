import pytest

from tests.bulk.conftest import run_here


def fetch(tmp_path, urls, *flags):
    (tmp_path / "list.txt").write_text("".join(f"{url}\n" for url in urls))
    status, _, errors = run_here("fetch", "-i", tmp_path / "list.txt", "-o", tmp_path / "o", *flags)
    assert status == 0, errors


@pytest.fixture
def origins(make_origin):
    return [make_origin(f"127.0.0.{number}") for number in range(1, 41)]


def test_a_shuffled_list_does_not_connect_again_for_each_url(origins, tmp_path):
    urls = [origin.url(n=number) for number in range(6) for origin in origins]
    fetch(tmp_path, urls, "-j", 2, "--per-host", 1)
    assert sum(origin.connections for origin in origins) == len(origins)


def test_the_longest_host_does_not_wait_for_the_short_ones(origins, tmp_path):
    arrivals = []

    def note(exchange, number):
        arrivals.append(number)
        exchange.reply(200, b"ok")

    for number, origin in enumerate(origins):
        origin.route("/noted", lambda exchange, number=number: note(exchange, number))
    urls = [origin.url("/noted") for origin in origins[:-1]]
    urls += [origins[-1].url("/noted", n=number) for number in range(10)]
    fetch(tmp_path, urls, "-j", 1)
    assert arrivals.index(len(origins) - 1) <= 1
