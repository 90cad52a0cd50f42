import pytest

from mhs.cli.main import main
from tests.cache.rig import URL, query

FRESH = "Cache-Control: max-age=60"


@pytest.fixture
def command(capsys):
    return lambda *args: (main(["cache", *map(str, args)]), *capsys.readouterr())


@pytest.fixture
def filled(rig):
    rig.store(FRESH)
    rig.store(FRESH, asked=query("Cookie: a"), body=bytes(100_000))
    rig.store(FRESH, url=URL + "2")
    return rig


def test_size(filled, command, folder):
    code, out, _ = command("--dir", folder)
    assert code == 0 and out.startswith(f"{folder}: 3 responses, 12")


def test_clearing_one_url_while_the_cache_is_in_use(filled, command, folder):
    assert filled.body() == b"page"
    result = command("clear", "--dir", folder, "HTTP://user:secret@Example.test:80/page#top")
    assert result == (0, f"{URL}: cleared 2 responses, 115 kB\n", "")
    assert (filled.body(), filled.body(query("Cookie: a"))) == (None, None)
    assert filled.body(url=URL + "2") == b"page"
    assert list(folder.rglob("*.body")) == []


def test_clearing_all_spares_other_peoples_files(filled, command, folder):
    pages = [path for path in folder.rglob("*") if path.is_dir()]
    others = [path / "notes.txt" for path in (folder, *pages)] + [folder / f"{'a' * 12}.part"]
    for path in others:
        path.touch()
    assert command("clear", "--dir", folder) == (0, "Cleared 3 responses, 123 kB\n", "")
    assert all(path.exists() for path in others) and filled.body() is None
    filled.store(FRESH, body=b"again")
    assert filled.body() == b"again"


def test_a_folder_without_a_cache_is_left_as_it_is(command, tmp_path):
    for args in ["size"], ["clear"], ["clear", URL]:
        code, out, _ = command(*args, "--dir", tmp_path)
        assert code == 0 and "0 responses, 0 B" in out
    assert list(tmp_path.iterdir()) == []


def test_mistakes(filled, command, folder, tmp_path):
    def error(*args):
        code, out, err = command(*args)
        assert code and not out
        return err

    assert "there is no folder" in error("--dir", tmp_path / "absent")
    assert "only clear takes URLs" in error("size", URL, "--dir", folder)
    assert "page: malformed URL" in error("clear", URL, "page", "--dir", folder)
    assert "malformed URL" in error("clear", "", "--dir", folder)
    assert filled.body() == b"page"
    filled.cache.close()
    (folder / "mhs-cache-v1/key").write_bytes(b"")
    assert "key is damaged" in error("clear", URL, "--dir", folder)
    (folder / "mhs-cache-v7").mkdir()
    assert "format version 7" in error("clear", "--dir", folder)


def test_the_folder_and_the_limit_come_from_a_config(filled, command, folder, tmp_path):
    config = tmp_path / "mhs.ini"
    config.write_text(f"[engine]\ncache_dir = {folder}\ncache_size = 5MB\n")
    assert command("-c", config) == (0, f"{folder}: 3 responses, 123 kB of 5.0 MB\n", "")
    config.write_text("[engine]\n")
    assert command("-c", config) == (2, "", f"mhs cache: {config} sets no cache_dir\n")
