import re
import unicodedata
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mhs.bulk.model import ListEntry
from mhs.bulk.names import item_for, path_of
from mhs.request import Options


def name(url, folds_case=False, **options):
    job = item_for(ListEntry(1, url, Options(**options) if options else None))
    return path_of(job, folds_case)


@pytest.mark.parametrize(
    ("url", "path"),
    [
        ("https://h.test/a/b.html", "h.test/a/b.html"),
        ("HTTPS://H.test:443/a/./b.html#top", "h.test/a/b.html"),
        ("http://h.test/b.html", "h.test+http/b.html"),
        ("https://h.test:8443/b.html", "h.test+8443/b.html"),
        ("ftp://[::1]:2121/b.txt", "[--1]+ftp+2121/b.txt"),
        ("https://bücher.test/café au lait.txt", "xn--bcher-kva.test/café au lait.txt"),
        ("https://h.test/v1.2/README", "h.test/v1.2/README+file"),
        ("https://h.test/conf.d/a.conf", "h.test/conf.d+dir/a.conf"),
        ("https://h.test/a/", "h.test/a/index~ID.html"),
        ("https://h.test/f.php?id=1", "h.test/f@id=1~ID.php"),
        ("https://h.test/../../x.txt", "h.test/x.txt"),
        ("https://h.test/..%2F..%2Fx.txt", "h.test/.._.._x~ID.txt"),
        ("https://manifest.jsonl/a.txt", "manifest.jsonl+https/a.txt"),
        ("https://.mhs/lock.txt", "_.mhs/lock~ID.txt"),
    ],
)
def test_names(url, path):
    assert re.sub("~[0-9a-f]{20}", "~ID", name(url)) == path


def test_ids_never_change():
    # `printf %s URL | sha256sum`. Folders that exist depend on it.
    assert name("https://h.test/f?id=1") == "h.test/f@id=1~c63eff401aa1c4b7daf8"


def test_what_changes_the_body_changes_the_name():
    url = "https://h.test/a.txt"
    kinds = [{}, {"body": "1"}, {"body": "2"}, {"method": "PUT"}, {"auth": ("me", "1")}]
    kinds += [{"auth": ("you", "1")}, {"headers": {"Accept-Language": "de"}}]
    assert len({name(url, **options) for options in kinds}) == len(kinds)
    assert name(url, timeout=1, headers={"Authorization": "Bearer 1"}) == name(url)
    assert name("https://me:2@h.test/a.txt") == name(url, auth=("me", "1"))


STEPS = ["", "a", "A", "%61", "a.b", "a.b+dir", "a+file", "a+FILE", "a.", "a_", "a%20", "a:", "%FF"]
STEPS += ["%00", "%2F", "%5C", "%2e%2e%2f", "...", "é", "e\u0301", "%c3%a9", "%", "%25", "?", "?a"]
STEPS += ["index.html", "x" * 300, "x" * 301, "é" * 200 + ".b", "_", "[", "%5B", "\u202e"]
ORIGINS = ["https://h", "http://h", "https://h+http", "https://h.", "https://h:1", "https://h+1"]
ORIGINS += ["https://..", "https://-h", "https://[::1]", "https://" + "h" * 300]


def check_apart(urls, folds_case):
    def as_stored(path):
        return unicodedata.normalize("NFD", path.casefold()) if folds_case else path

    jobs = {job.id: job for job in (item_for(ListEntry(1, url)) for url in urls)}
    files, folders = {}, set()
    for job in jobs.values():
        path = path_of(job, folds_case)
        steps = as_stored(path).split("/")
        assert files.setdefault("/".join(steps), job) is job
        folders.update("/".join(steps[:end]) for end in range(1, len(steps)))
        assert len(path.encode()) < 800 and steps[0][0] not in ".-"
        for step in path.split("/"):
            assert step not in ("", ".", "..") and len(step.encode()) <= 255
            assert not re.search(r"[\x00-\x1f\\:\u202e]", step)
    assert not folders & files.keys()


@pytest.mark.parametrize("folds_case", [False, True])
def test_awkward_urls_get_distinct_safe_names(folds_case):
    urls = [f"{origin}/{step}" for origin, step in product(ORIGINS, STEPS)]
    urls += [f"https://h/{first}/{second}" for first, second in product(STEPS, STEPS)]
    urls += ["https://h/" + "deep/" * depth + "a.b" for depth in (99, 400, 401)]
    # A URL that spells out the name of another
    urls += ["https://h/" + name(url).partition("/")[2] for url in urls[: len(STEPS)]]
    check_apart(urls, folds_case)


@given(st.lists(st.text(max_size=300), max_size=4), st.booleans())
def test_any_paths_get_distinct_safe_names(paths, folds_case):
    check_apart([f"https://h/{path}{end}" for path in paths for end in ("", "/", "/a")], folds_case)
