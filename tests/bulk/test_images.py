import io
import json
import os
import random
import sys
from contextlib import closing

import pytest
from PIL import Image

from mhs.bulk.processors.base import ReceivedBody, process
from mhs.bulk.processors.image import CheckImage
from mhs.bulk.workers.batches import Batches
from mhs.content.workers import WorkBounds, WorkerPool
from tests.bulk.conftest import targets
from tests.bulk.test_webdataset import samples
from tests.support.helpers import wait_for

SHARDS = "--format=webdataset"
CHECKED = SHARDS, "--expect=image"


def picture(format, frames=1, mode="RGB", **options):
    noise = (random.Random(seed).randbytes(24 * 10 * 3) for seed in range(frames))
    first, *rest = (Image.frombytes("RGB", (24, 10), each).convert(mode) for each in noise)
    file = io.BytesIO()
    first.save(file, format, save_all=bool(rest), append_images=rest, **options)
    return file.getvalue()


KINDS = {
    "jpg": picture("JPEG"),
    "jpg progressive": picture("JPEG", progressive=True),
    "jpg cmyk": picture("JPEG", mode="CMYK"),
    "png": picture("PNG"),
    "png animated": picture("PNG", frames=2, mode="L"),
    "gif": picture("GIF"),
    "gif animated": picture("GIF", frames=3, mode="L"),
    "webp": picture("WEBP"),
    "webp animated": picture("WEBP", frames=2),
}


def check(data, head=b""):
    body = ReceivedBody("http://h/", b"HTTP/1.1 200 OK\r\n" + head + b"\r\n", data)
    return process([CheckImage("mhs")], body)


@pytest.mark.parametrize("kind", KINDS)
def test_an_image_passes_only_whole(kind):
    data = KINDS[kind]
    assert check(data).image == check(data + b"\r\n<!-- ad -->").image == (kind.split()[0], 24, 10)
    lengths = {*range(0, len(data), 7), *range(len(data) - 20, len(data))}
    assert [length for length in lengths if not check(data[:length]).failure] == []


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", KINDS)
def test_a_loader_reads_whatever_passes(kind):
    chance, passed = random.Random(kind), 0
    for _ in range(150):
        data = bytearray(KINDS[kind])
        data[chance.randrange(len(data))] = chance.randrange(256)
        if facts := check(bytes(data)).image:
            passed += 1
            assert Image.open(io.BytesIO(data)).convert("RGB").size == facts[1:]
    assert passed


@pytest.mark.parametrize(
    ("value", "is_out"),
    [("NoAI", True), ("noindex, noimageai", True), ("mhs: noai", True), ("other: noai", False)],
)
def test_opting_out(value, is_out):
    extracts = check(KINDS["png"], f"x-robots-tag: all\r\nX-Robots-Tag: {value}\r\n".encode())
    assert extracts.failure[0] == "opted_out" if is_out else extracts.image


def crash(body, extracts):
    os._exit(1)


@pytest.mark.slow
def test_a_body_that_ends_its_worker_fails_alone():
    with closing(WorkerPool(1, WorkBounds())) as pool:
        batches, body = Batches(pool), ReceivedBody("http://h/", b"", KINDS["png"])
        futures = [batches.submit([each], body) for each in (CheckImage("mhs"), crash) * 2]
        wait_for(lambda: batches.advance() or all(future.done() for future in futures))
    assert [future.result().image for future in futures[::2]] == [("png", 24, 10)] * 2
    assert [future.exception().name for future in futures[1::2]] == ["conversion"] * 2


def mixed(origin):
    """Gives the URLs of the good images by extension, and the errors of the others by URL."""
    as_jpeg = {"Content-Type": "image/jpeg"}
    good = {name: origin.page(f"/{name}.jpg", KINDS[name], 200, as_jpeg) for name in ("jpg", "png")}
    bodies = {"html": b"<html>Gone</html>", "empty": b"", "cut": KINDS["jpg"][:-30]}
    bad = {
        origin.page(f"/{name}.jpg", body, 200, as_jpeg): "unexpected_content"
        for name, body in bodies.items()
    }
    bad[origin.page("/out.jpg", KINDS["jpg"], 200, {"X-Robots-Tag": "noai"})] = "opted_out"
    return good, bad


def errors(fetch):
    return {url: line["error"] for url, line in fetch.manifest.items() if line["error"]}


def test_only_good_images_become_samples(fetch, origin):
    good, bad = mixed(origin)
    bomb = KINDS["gif"][:6] + (10_000).to_bytes(2, "little") * 2 + KINDS["gif"][10:]
    bad[bomb_url := origin.page("/bomb.gif", bomb)] = "unexpected_content"
    fetch.here(*good.values(), *bad, *CHECKED, status=1)
    assert errors(fetch) == bad and "pixels" in fetch.manifest[bomb_url]["message"]
    found = samples(fetch.folder)
    assert sorted(found) == sorted(good.values())
    for extension, url in good.items():
        assert found[url][extension] == KINDS[extension]
        for about in json.loads(found[url]["json"]), fetch.manifest[url]:
            assert (about["width"], about["height"]) == (24, 10)


@pytest.mark.parametrize("format", ["webdataset", "files"])
def test_a_rerun_checks_what_was_stored_unchecked(fetch, origin, format):
    good, bad = mixed(origin)
    arguments = *good.values(), *bad, f"--format={format}"
    fetch.here(*arguments)
    fetch.here(*arguments, "--expect=image", status=1)
    assert errors(fetch) == bad
    if format == "files":
        assert fetch.files == {fetch.manifest[url]["path"] for url in good.values()}
    else:
        assert sorted(samples(fetch.folder)) == sorted(good.values())
        assert "png" in samples(fetch.folder)[good["png"]]
    targets(origin)
    fetch.here(*good.values(), f"--format={format}", "--expect=image")
    assert targets(origin) == []


def test_a_copy_that_cannot_be_fetched_again_is_kept_and_not_done(fetch, origin):
    url = origin.page("/a", KINDS["png"])
    fetch.here(url, SHARDS)
    origin.page("/a", "", 403)
    for _ in range(2):
        assert "stay unchecked" in fetch.here(url, *CHECKED, status=1)
    assert list(samples(fetch.folder)) == [url]


def test_a_refresh_keeps_a_good_image_until_it_opts_out(fetch, origin):
    url = origin.page("/a", KINDS["png"])
    fetch.here(url, *CHECKED)
    origin.page("/a", "<html>Busy</html>")
    fetch.here("--refresh", *CHECKED, status=1)
    assert samples(fetch.folder)[url]["png"] == KINDS["png"]
    origin.page("/a", KINDS["png"], 200, {"X-Robots-Tag": "noimageai"})
    fetch.here("--refresh", *CHECKED, status=1)
    assert (samples(fetch.folder), errors(fetch)) == ({}, {url: "opted_out"})


def test_shard_size(fetch, origin):
    fetch.here(*(origin.url(f"/bytes/{9000 + n}") for n in range(6)), SHARDS, "--shard-size=20kB")
    assert (len(fetch.files), len(samples(fetch.folder))) == (3, 6)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([SHARDS, "--shard-size=1000"], "count of samples"),
        (["--shard-size=1GB"], "needs --format"),
        (["--expect=image", "--format=jsonl"], "keeps no images"),
        (["--expect=image", "--no-body"], "keeps no images"),
        (CHECKED, "pip install pillow"),
    ],
)
def test_bad_usage(fetch, origin, monkeypatch, arguments, cause):
    monkeypatch.setitem(sys.modules, "PIL", None)
    assert cause in fetch.here(origin.url(), *arguments, status=2)
    assert not fetch.folder.exists()
