import socket
import subprocess

import pytest

from mhs.cli.server import main
from tests.support import ROOT, require


def test_check_only_validates(tmp_path, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        (path := tmp_path / "mhs.ini").write_text(f"User: {taken.getsockname()[1]}\n")
        assert main(["-c", str(path), "--check"]) == 0
    assert capsys.readouterr() == (f"{path}: ok\n", "")


def test_the_defaults_and_the_shipped_file_pass_the_check(capsys):
    assert main(["--check"]) == main(["--check", "-c", str(ROOT / "conf/mhs.ini")]) == 0
    assert capsys.readouterr().out.startswith("the default config: ok\n")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("absent\n.ini", None, "No such file or directory"),
        (".", None, "Is a directory"),
        ("mhs.ini", "[server]\nfrontends = lime", "did you mean 'line'?"),
    ],
)
def test_check_gives_one_line_and_status_2(tmp_path, capsys, name, text, cause):
    if text:
        (tmp_path / name).write_text(text)
    assert main(["--check", "-c", str(tmp_path / name)]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith(f"mhs-server: {tmp_path}") and line.endswith(cause)


@pytest.mark.parametrize(
    ("text", "status", "cause"),
    [
        ("User: 0\nAdmin: 0\n[server]\nhost = 0.0.0.0", 2, "needs a token or trusted_networks"),
        ("User: 0\nAdmin: PORT", 1, "the admin port, 127.0.0.1:PORT: the port is already in use"),
        ("User: 0\nAdmin: 0\n[server]\ninstance_ports = PORT", 1, "instance_ports is in use"),
    ],
)
def test_a_server_that_cannot_start_says_why_in_one_line(tmp_path, text, status, cause):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        (tmp_path / "mhs.ini").write_text(text.replace("PORT", port))
        command = [require("mhs-server"), "-c", tmp_path / "mhs.ini"]
        run = subprocess.run(command, capture_output=True, text=True, timeout=15)
    assert (run.returncode, run.stdout) == (status, "")
    [line] = run.stderr.splitlines()
    assert line.startswith("mhs-server: ") and line.endswith(cause.replace("PORT", port))


def test_one_ready_line_names_the_ports(server):
    [line] = (line for line in server.log.splitlines() if " ready" in line)
    ports = f"user_port={server.user_port} admin_port={server.admin_port}"
    assert line.endswith(f"[{server.pid}] ready: host=127.0.0.1 {ports} pid={server.pid}")
