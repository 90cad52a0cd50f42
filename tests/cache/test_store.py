"""The folder: its size, and what damage, a full disk and other processes do to it."""

import fcntl
import os
import random
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import pytest

from mhs.cache import ResponseAction, miss, space, writer
from mhs.cache.folder import Folder
from mhs.errors import ConfigError
from tests.cache import churn
from tests.cache.rig import URL, body_of, head, query, stalled_disk
from tests.support import ROOT, wait_for

FRESH = "Cache-Control: max-age=60"
LARGE = random.Random(0).randbytes(200_000)
MEGABYTE = 1 << 20


def files(folder, pattern="*"):
    found = (folder.joinpath(top, name) for top, _, names in os.walk(folder) for name in names)
    return sorted(path for path in found if path.match(pattern))


def disk_use(folder):
    return sum(space.on_disk(path.stat().st_size) for path in folder.rglob("*"))


def damage(path, chance):
    with suppress(FileNotFoundError), open(path, "r+b") as file:
        size = os.fstat(file.fileno()).st_size
        file.seek(chance.randrange(size or 1))
        way = chance.choice(["empty", "truncate", "zero", "garbage", "byte", "delete"])
        if way in ("empty", "truncate"):
            file.truncate(0 if way == "empty" else None)
        elif way == "delete":
            path.unlink()
        else:
            file.write(bytes(size) if way == "zero" else chance.randbytes(way == "byte" or 500))


@contextmanager
def churners(folder, size, seeds, count):
    with ExitStack() as stack:
        children = []
        for seed in seeds:
            arguments = map(str, [folder, size, seed, count])
            command = [sys.executable, "-m", "tests.cache.churn", *arguments]
            children.append(subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE))
            stack.enter_context(children[-1])
            stack.callback(children[-1].kill)
        yield children


def store_without_waiting(rig, body, url=URL):
    pending = rig.lookup(url=url)
    pending.begin(head(FRESH), "", 0)
    accepted = pending.write(body)
    pending.finish(lambda _: None)
    return accepted


def test_a_process_sees_its_own_changes_before_they_are_written(rig, open_rig):
    other = open_rig()
    with stalled_disk(rig.cache):
        store_without_waiting(rig, b"small")
        store_without_waiting(rig, LARGE, URL + "large")
        assert (rig.body(), other.body()) == (b"small", None)
        large = rig.lookup(url=URL + "large")
        rig.lookup(query(method="POST")).begin(head(), "", 0)
        assert rig.body() is None
        assert rig.callbacks.empty()
    assert body_of(large) == LARGE
    rig.cache.close()
    assert (other.body(), other.body(url=URL + "large")) == (None, LARGE)


def test_pending_writes_are_bounded(rig, folder, monkeypatch):
    monkeypatch.setattr(writer, "_MOST_WAITING", MEGABYTE)
    with stalled_disk(rig.cache):
        accepted = [store_without_waiting(rig, LARGE, f"{URL}{n}") for n in range(8)]
    assert accepted[0] and not accepted[-1]
    for _ in accepted:
        rig.callbacks.get(timeout=30)
    rig.cache.close()
    assert files(folder, "*.part") == []


def test_unfinished_bodies_are_bounded(rig, monkeypatch):
    monkeypatch.setattr(miss, "_MOST_BUFFERED", 100_000)
    misses = [rig.lookup() for _ in range(3)]
    for each in misses:
        each.begin(head(FRESH), "", 0)
    assert [each.write(bytes(60_000)) for each in misses] == [True, True, False]
    for each in misses:
        each.abandon()
    rig.store(FRESH, body=LARGE)
    assert rig.body() == LARGE


def test_what_is_abandoned_too_large_or_replaced_leaves_no_file(open_rig, folder):
    rig = open_rig(size=2 * MEGABYTE)
    abandoned = rig.lookup()
    abandoned.begin(head(FRESH), "", 0)
    abandoned.write(LARGE)
    abandoned.abandon()
    abandoned.abandon()
    assert rig.store(FRESH, "Content-Length: 600000") is ResponseAction.PASS
    rig.store(FRESH, body=LARGE * 3)
    assert (rig.shareable, rig.body()) == (False, None)
    rig.store(body=LARGE)
    rig.store(body=b"small")
    rig.cache.close()
    assert len(files(folder / "mhs-cache-v1/entries")) == 1


def test_an_open_body_outlives_its_entry(rig, folder):
    rig.store(FRESH, body=LARGE)
    opened, unopened = rig.lookup().body, rig.lookup().body
    assert opened.open()
    space.clear(Folder(str(folder)))
    assert b"".join(iter(lambda: opened.read(7000), b"")) == LARGE
    assert not unopened.open()
    opened.close()
    unopened.close()


def test_a_damaged_body_is_found_before_it_is_read_and_while_it_is(rig, folder):
    rig.store(FRESH, body=LARGE)
    opened, unopened = rig.lookup().body, rig.lookup().body
    assert opened.open()
    [path] = files(folder, "*.body")
    os.truncate(path, 2 * (4 + 65536))
    with stalled_disk(rig.cache):
        assert not unopened.open()
        assert rig.source() is None
    with pytest.raises(OSError, match="damaged"):
        b"".join(iter(lambda: opened.read(7000), b""))
    opened.close()
    rig.store(FRESH, body=LARGE)
    assert rig.body() == LARGE


def test_recording_a_use_does_not_disguise_a_newer_entry(rig, open_rig, folder):
    other = open_rig()
    other.store(FRESH, body=b"old")
    assert rig.body() == rig.body() == b"old"
    other.store(FRESH, body=b"new", asked=query("Cache-Control: no-cache"))
    [path] = files(folder / "mhs-cache-v1/entries")
    changed = path.stat().st_mtime_ns
    rig.cache.close()
    assert (path.stat().st_mtime_ns, rig.body()) == (changed, b"new")


@pytest.mark.parametrize("change", ["replace", "remove", "invalidate", "clear", "clear_url"])
def test_what_a_process_remembers_follows_another_at_once(rig, open_rig, folder, change):
    other, reload = open_rig(), query("Cache-Control: no-cache")
    other.store(FRESH)
    assert [rig.body() for _ in range(4)] == [b"page"] * 4
    opened = Folder(str(folder))
    opened.read_key()
    {
        "replace": lambda: other.store(FRESH, body=b"new", asked=reload),
        "remove": lambda: other.store("Cache-Control: no-store", asked=reload),
        "invalidate": lambda: other.store(asked=query(method="POST")),
        "clear": lambda: space.clear(opened),
        "clear_url": lambda: space.clear_url(opened, URL),
    }[change]()
    other.cache.close()
    assert [rig.body() for _ in range(3)] == [b"new" if change == "replace" else None] * 3


def test_the_least_recently_used_go_first(open_rig, folder):
    rig = open_rig(size=MEGABYTE)
    rig.store(FRESH, body=LARGE)
    for number in range(100):
        rig.store(FRESH, body=LARGE[:20_000], url=f"{URL}{number}")
        assert rig.source() == "hit"
    rig.cache.close()
    assert MEGABYTE / 2 < disk_use(folder) <= MEGABYTE
    assert (rig.body(), rig.source(url=URL + "0")) == (LARGE, None)


def test_a_frozen_sweeper_stops_nobody(open_rig, folder):
    rig = open_rig(size=MEGABYTE)
    lock = os.open(folder / "mhs-cache-v1", os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    for number in range(15):
        rig.store(FRESH, body=LARGE, url=f"{URL}{number}")
    wait_for(lambda: rig.source() or not rig.store(FRESH, body=LARGE))
    rig.cache.close()
    os.close(lock)
    assert disk_use(folder) <= MEGABYTE


@pytest.mark.slow
def test_processes_together_stay_within_the_size(folder):
    with churners(folder, MEGABYTE, range(3), 200) as children:
        for child in children:
            assert b"hit" in child.communicate(timeout=100)[0]
            assert child.returncode == 0
    assert disk_use(folder) <= MEGABYTE


def test_after_kills_and_damage_the_worst_is_a_miss_and_it_heals(folder, open_rig):
    chance = random.Random(1)
    with churners(folder, 8 * MEGABYTE, range(2), 10**9) as children:
        for _ in range(15):
            for child in children * 5:
                assert child.stdout.readline() == b"hit\n"
            for path in chance.choices(files(folder), k=8):
                damage(path, chance)
    for path in files(folder):
        damage(path, chance)
    rig = open_rig()
    for _ in range(400):
        churn.step(rig, chance)
    assert sum(churn.step(rig, chance) for _ in range(100)) > 70


def test_a_running_cache_restores_its_key_and_its_folder(rig, open_rig, folder):
    rig.store(FRESH)
    key = folder / "mhs-cache-v1/key"
    right = key.read_bytes()
    key.write_bytes(b"garbage")
    rig.cache._store._evictor._wake.set()
    wait_for(lambda: key.read_bytes() == right)
    wait_for(lambda: shutil.rmtree(folder, ignore_errors=True) or not folder.exists())
    assert rig.body() is None
    rig.store(FRESH, body=b"again")
    assert open_rig().body() == b"again"


def test_a_full_disk_costs_only_misses(folder):
    """A limit on the size of files makes writes fail in the same way."""
    script = f"""if True:
        import resource
        from tests.cache.rig import Rig
        most = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, most))
        rig = Rig({str(folder)!r})
        for limit, body in (0, b"a"), (100_000, bytes(200_000)), (most, b"b"):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, most))
            rig.store("Cache-Control: max-age=60", body=body)
            print(rig.shareable, rig.body())
        rig.cache.close()
    """
    command = [sys.executable, "-B", "-c", script]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, timeout=100)
    assert (done.stdout, done.stderr) == (b"False None\nFalse None\nTrue b'b'\n", b"")
    assert files(folder, "*.part") == []


def test_left_over_files_go_and_other_peoples_stay(rig, open_rig, folder):
    rig.store(FRESH)
    rig.cache.close()
    [page] = (folder / "mhs-cache-v1/entries").iterdir()
    left_over = [page / f"{'a' * 12}.part", page / f"{'a' * 32}.{'a' * 12}.body"]
    staying = [page / "notes.txt", page / f"{'b' * 12}.part"]
    for path in left_over + staying:
        path.touch()
    for path in *left_over, staying[0]:
        os.utime(path, (0, 0))
    (folder / "mhs-cache-v1/tally").unlink(missing_ok=True)
    again = open_rig()
    wait_for(lambda: not any(path.exists() for path in left_over))
    assert all(path.exists() for path in staying) and again.body() == b"page"


def test_folders_that_cannot_be_used(folder, open_rig, tmp_path):
    folder.touch()
    with pytest.raises(ConfigError, match=r"can't use .*cache for the cache: Not a directory"):
        open_rig()
    folder.unlink()
    folder.mkdir()
    (folder / "mhs-cache-v1").symlink_to(tmp_path)
    with pytest.raises(ConfigError, match="not a folder of this user's"):
        open_rig()
    (folder / "mhs-cache-v2").mkdir()
    with pytest.raises(ConfigError, match="format version 2, and this mhs knows only version 1"):
        open_rig()
