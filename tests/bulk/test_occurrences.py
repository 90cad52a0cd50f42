"""Rows that have one URL, and differ in their secrets or their columns."""

import json
import tarfile

import pytest

from mhs.bulk.names import id_of
from tests.bulk.test_webdataset import samples


def lines(fetch):
    found = map(json.loads, (fetch.folder / "manifest.jsonl").read_text().splitlines())
    return sorted(found, key=lambda line: line.get("occurrence", 1))


def private_page(origin, challenges=False):
    names = "authorization", "cookie", "user-agent"

    def answer(exchange):
        if challenges and "authorization" not in exchange.headers:
            return exchange.reply(401, "", {"WWW-Authenticate": 'Basic realm="a"'})
        return exchange.reply(200, str([exchange.headers.get(name) for name in names]))

    return origin.route("/me", answer)


ROWS = {
    "token": lambda secret: {"headers": {"Authorization": secret}},
    "cookie": lambda secret: {"headers": {"Cookie": f"a={secret}"}},
    "password": lambda secret: {"auth": ["api", secret]},
    "agent": lambda secret: {"user_agent": secret},
}


@pytest.mark.parametrize("kind", ROWS)
def test_each_secret_is_a_fetch_and_renewing_them_is_none(fetch, origin, kind):
    url, asked = private_page(origin, kind == "password"), 4 if kind == "password" else 2

    def run(*secrets):
        fetch.here(*fetch.list([{"url": url} | ROWS[kind](secret) for secret in secrets]))
        return lines(fetch)

    first = run("s3cret-a", "s3cret-b", "s3cret-a")
    assert len({fetch.body_of(line) for line in first}) == len(first) == 2
    assert kind == "password" or first[0]["id"] == id_of(url)
    assert run("new-a", "new-b") == first and len(origin.requests) == asked
    # Nothing in the manifest depends on the secrets.
    fetch.folder = fetch.home / "other"
    other = run("x", "y")
    assert [(x["id"], x["path"]) for x in other] == [(x["id"], x["path"]) for x in first]
    assert "s3cret" not in str(first)


@pytest.mark.parametrize("step", [1, -1])
def test_a_rerun_keeps_a_bare_row_apart_from_one_with_a_secret(fetch, origin, step):
    url = private_page(origin)
    listed = fetch.list([{"url": url}, {"url": url} | ROWS["token"]("a")][::step])
    fetch.here(*listed)
    before = list(map(fetch.body_of, lines(fetch)))
    (fetch.folder / lines(fetch)[1]["path"]).unlink()
    fetch.here(*listed)
    assert list(map(fetch.body_of, lines(fetch))) == before and len(origin.requests) == 3


def test_a_refresh_without_the_list_puts_no_public_page_in_a_private_ones_place(fetch, origin):
    url = private_page(origin)
    fetch.here(*fetch.list([{"url": url} | ROWS["token"]("ada")]))
    assert "need the login" in fetch.here("--refresh")
    assert b"ada" in fetch.body(url) and len(origin.requests) == 1


@pytest.mark.parametrize("format", ["files", "webdataset"])
def test_each_caption_is_kept_and_a_changed_one_is_renewed(fetch, origin, format):
    url = origin.url("/bytes/5")

    def run(*captions):
        listed = fetch.list(["url,caption", *(f"{url},{text}" for text in captions)], "list.csv")
        fetch.here(*listed, "--keep-columns", "--format", format)
        kept = [line["columns"]["caption"] for line in lines(fetch)]
        if format == "webdataset":
            abouts = []
            for path in fetch.folder.glob("*.tar"):
                with tarfile.open(path) as tar:
                    abouts += [json.load(tar.extractfile(m)) for m in tar if ".json" in m.name]
            assert sorted(about["columns"]["caption"] for about in abouts) == sorted(kept)
        return kept

    assert run("cat", "pet", "cat") == run("cat", "pet") == ["cat", "pet"]
    assert len(origin.requests) == 2
    assert run("kitten", "pet") == ["kitten", "pet"]
    assert len(origin.requests) == (2 if format == "files" else 3)


def test_a_refreshed_sample_replaces_the_old_one(fetch, origin):
    urls = [origin.page(f"/{name}", "old") for name in "abc"]
    fetch.here(*urls, "--format=webdataset")
    origin.page("/b", "new")
    fetch.here("--refresh", "--format=webdataset")
    assert [samples(fetch.folder)[url]["bin"] for url in urls] == [b"old", b"new", b"old"]
    fetch.here(*urls, "--format=files")  # another format's copy costs the data set nothing
    assert len(samples(fetch.folder)) == 3
