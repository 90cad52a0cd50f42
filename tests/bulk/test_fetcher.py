"""No single page can end a run."""

from contextlib import closing

import pytest

from mhs.bulk.formats import files, warc
from mhs.bulk.model import ListEntry, Settings
from mhs.bulk.names import item_for
from mhs.bulk.storage.lock import Lock
from mhs.bulk.workers import fetcher, tasks
from mhs.download.download import Download
from tests.support.helpers import wait_for


@pytest.mark.parametrize(
    ("output", "owner", "step", "size"),
    [
        ("files", fetcher, "options_for", 10),
        ("files", files, "path_of", 10),
        ("files", files, "path_of", 1_000_000),
        ("files", Download, "_got_head", 1_000_000),
        ("warc", warc.WarcFormat, "_entries", 10),
        ("none", tasks, "record_of", 10),
    ],
)
def test_a_page_that_raises_fails_alone(tmp_path, monkeypatch, origin, output, owner, step, size):
    good, *bad = (item_for(ListEntry(1, origin.url(f"/bytes/{size}/{name}"))) for name in "abc")
    original = getattr(owner, step)

    def breaking(*arguments):
        subjects = (getattr(each, "item", each) for each in arguments)
        if any(getattr(each, "url", None) in (bad[0].url, bad[1].url) for each in subjects):
            raise ValueError("unforeseen")
        return original(*arguments)

    monkeypatch.setattr(owner, step, breaking)
    lock, records = Lock(str(tmp_path)), []
    # With one slot, the good page gets its turn only if the bad one gives it back.
    with closing(fetcher.Fetcher(Settings(str(tmp_path), output, per_host=1))) as pages:
        for item in *bad, good:
            pages.add(item)
        wait_for(lambda: records.extend(x.record for x in pages.wait(0.01)) or not len(pages))
    lock.release()
    assert {(record.url, record.error, record.message) for record in records} == {
        *((item.url, "internal", "ValueError: unforeseen") for item in bad),
        (good.url, None, None),
    }
