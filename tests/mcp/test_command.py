"""What stops `mhs mcp` from starting."""

import sys

import pytest

from mhs.cli.main import main
from tests.support import free_port


def test_a_missing_sdk_names_the_extra(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "mcp.server", None)
    assert main(["mcp"]) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert 'pip install "mcp>=2.4"' in err


@pytest.mark.skipif(sys.version_info < (3, 11), reason="the SDK needs Python 3.11")
def test_each_cause_has_one_line(origin, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PYTHONSAFEPATH", "")  # the command sets it
    port = free_port()
    for arguments, words in [
        (["--http", origin.port], f"can't listen on 127.0.0.1:{origin.port}"),
        (["--server", f"127.0.0.1:{port}"], str(port)),
        (["-c", tmp_path / "absent.ini"], "absent.ini"),
        (["-A", "two\nlines"], "user_agent"),
    ]:
        assert main(["mcp", *map(str, arguments)]) != 0
        out, err = capsys.readouterr()
        assert (out, err.count("\n")) == ("", 1)
        assert words in err
