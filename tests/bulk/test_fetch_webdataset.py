import json

from tests.bulk.test_webdataset import samples
from tests.support.routes import content


def bodies(fetch):
    return {
        url: next(value for key, value in sample.items() if key[0] != "_" and key != "json")
        for url, sample in samples(fetch.folder).items()
    }


def test_a_killed_run_is_finished_with_each_sample_once(fetch, origin):
    expected = {origin.url(f"/bytes/{size}"): content(size) for size in (0, 1000, 1_000_000)}
    process = fetch.start("-i", "-", "--format=webdataset")
    print(*expected, sep="\n", file=process.stdin, flush=True)
    fetch.wait_for_lines(3)
    process.kill()
    process.wait()
    (shard,) = fetch.folder.glob("*.tar")
    shard.write_bytes(shard.read_bytes() + shard.read_bytes()[:700])
    expected[origin.url("/bytes/5")] = content(5)
    fetch(*expected, "--format=webdataset")
    assert bodies(fetch) == expected and len(origin.requests) == 4


def test_a_body_in_a_warc_file_is_no_sample(fetch, origin):
    url = origin.url("/bytes/5")
    fetch(url, "--format=warc")
    fetch(url, "--format=webdataset")
    assert bodies(fetch) == {url: content(5)}


def test_columns_reach_the_manifest_and_the_samples(fetch, origin):
    good, gone = origin.url("/bytes/5"), origin.url("/status/404")
    listed = fetch.list(["caption,url", f"A cat,{good}", f"A dog,{gone}"], "list.csv")
    fetch.here(*listed, "--keep-columns", "--format=webdataset", status=1)
    assert json.loads(samples(fetch.folder)[good]["json"])["columns"] == {"caption": "A cat"}
    fetch.here("--refresh", "--format=webdataset", status=1)
    assert fetch.manifest[good]["columns"] == {"caption": "A cat"}
    assert fetch.manifest[gone]["columns"] == {"caption": "A dog"}
    assert bodies(fetch) == {good: content(5)}
