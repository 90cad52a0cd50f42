import subprocess

import pytest

from mhs.cli.main import main
from tests.support import Report, free_port, require


@pytest.fixture
def status(capsys, monkeypatch):
    monkeypatch.delenv("MHS_TOKEN", raising=False)
    return lambda *args: (main(["status", *map(str, args)]), *capsys.readouterr())


def test_it_prints_the_admin_report(server):
    command = [require("mhs"), "status", "--admin", f"127.0.0.1:{server.admin_port}"]
    text = subprocess.check_output(command, text=True, timeout=15)
    assert text.splitlines()[:6] == server.report().text.splitlines()[:6]
    assert Report(text).scheduler_pid == server.pid


def test_the_token_comes_from_the_config_or_the_environment(make_server, status, monkeypatch):
    server = make_server(server={"token": "secret"})
    server.configure(server={"admin_port": server.admin_port})
    code, out, _ = status("-c", server.config)
    assert (code, Report(out).scheduler_pid) == (0, server.pid)
    address = f"127.0.0.1:{server.admin_port}"
    code, out, err = status("--admin", address)
    assert (code, out) == (1, "") and "set MHS_TOKEN" in err
    monkeypatch.setenv("MHS_TOKEN", "guess")
    assert status("--admin", address) == (1, "", "mhs status: the server refused: wrong token\n")
    monkeypatch.setenv("MHS_TOKEN", "secret")
    assert status("--admin", address)[0] == 0


def test_no_server_there(status):
    code, out, err = status("--admin", f"127.0.0.1:{free_port()}")
    assert (code, out) == (1, "")
    assert "no mhs server at" in err and "Start one with 'mhs-server'" in err


def test_another_port_is_not_taken_for_the_admin_port(server, status):
    code, out, err = status("--admin", server.address)
    assert (code, out) == (1, "") and "is not the admin port" in err


def test_a_port_left_to_chance_must_be_given(server, status):
    code, _, err = status("-c", server.config)
    assert code == 2 and "give the port with --admin" in err


def test_hosts_are_shown_only_for_the_token(make_server, status):
    server = make_server(server={"token": "secret"})
    address = f"127.0.0.1:{server.admin_port}"
    code, out, _ = status("--hosts", "--admin", address, "-c", server.config)
    assert (code, out.splitlines()[0]) == (0, "Busiest hosts:")
    assert status("--hosts", "--admin", address)[:2] == (1, "")
