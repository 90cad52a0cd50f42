"""Commands with their flags, and config keys with their defaults."""

import re

import pytest

import mhs
from tests.released.commands import run
from tests.support import ROOT

FLAGS = {
    "mhs": "--version",
    "mhs fetch": """-i --input --input-format --column --encoding -o --output --format --no-body
        -q --quiet -j --parallel --per-host --rate --retries --timeout --stall-timeout --max-size
        --robots -H --header -A --user-agent --proxy --cacert --server --dask""",
    "mhs first": "--hedge --timeout --server",
    "mhs status": "-c --config --admin",
    "mhs-server": "-c --config --check --version",
    "mhs-launcher": "-c --config --port --log --version",
}

DEFAULTS = {
    "server": {
        "host": "127.0.0.1",
        "user_port": "2000",
        "admin_port": "2001",
        "instance_ports": "",
        "frontends": "line",
        "token": "",
        "trusted_networks": "",
        "drain_timeout": "10",
    },
    "scheduler": {
        "instance_min": "1",
        "instance_max": "10",
        "load": "50",
        "heartbeat": "3",
        "retire_after": "30",
    },
    "engine": {
        "selector": "selectors2",
        "max_transfers": "auto",
        "per_host": "0",
        "per_host_rate": "0",
        "retries": "0",
        "max_retries": "10",
        "retry_delay": "0.5",
        "max_retry_after": "120",
        "timeout": "0",
        "stall_timeout": "0",
        "connect_timeout": "30",
        "max_body": "1GiB",
        "max_redirects": "20",
        "bandwidth": "0",
        "http_version": "2",
        "user_agent": "mhs/VERSION",
        "cookies": "no",
        "proxy": "",
        "no_proxy": "",
        "ca_file": "",
        "client_cert": "",
        "client_key": "",
        "egress": "auto",
        "egress_allow": "",
        "egress_deny": "",
        "spill_dir": "",
    },
    "limits": {
        "max_line": "64KiB",
        "max_post": "16MiB",
        "max_header": "128KiB",
        "max_pages": "50000",
        "max_connections": "1000",
        "max_memory": "128MiB",
        "max_disk": "8GiB",
        "idle_timeout": "3600",
    },
    "frontend:line": {"ok_line": "-Ok-"},
    "frontend:http": {
        "port": "2002",
        "allowed_hosts": "",
        "keep_alive": "5",
        "connection_life": "30",
        "request_timeout": "30",
    },
}


@pytest.mark.parametrize("name", FLAGS)
def test_flags(name):
    offered = re.findall(r"(?<![\w-])--?[a-zA-Z][\w-]*", run(*name.split(), "--help"))
    assert set(FLAGS[name].split()) - set(offered) == set()


def test_first_and_status(server, origin):
    assert run("mhs", "first", "--hedge", 1, "--timeout", 30, origin.url(body="won")) == "won"
    run("mhs", "first", "--server", server.address, origin.url("/status/404"), status=1)
    report = run("mhs", "status", "--admin", f"{server.host}:{server.admin_port}")
    assert f"Adminport is {server.admin_port}, userport is {server.user_port}." in report


def test_every_key_is_accepted(tmp_path):
    sections = DEFAULTS | {
        "server": DEFAULTS["server"] | {"frontends": "line, http"},
        "host:*.example.org": {"per_host": "2", "per_host_rate": "0.5"},
    }
    lines = []
    for title, keys in sections.items():
        lines += [f"[{title}]", *(f"{key} = {value}" for key, value in keys.items())]
    (tmp_path / "mhs.ini").write_text("\n".join(lines))
    run("mhs-server", "--check", "-c", tmp_path / "mhs.ini")
    mhs.embedded(**DEFAULTS["engine"], **DEFAULTS["limits"]).close()


def test_the_config_of_1999_is_accepted(tmp_path):
    text = "Admin: 2001\nUser: 2000\nInstancemin: 2\nInstancemax: 5\nLoad: 25 pps\n"
    (tmp_path / "mhs.conf").write_text(text)
    run("mhs-server", "--check", "-c", tmp_path / "mhs.conf")


@pytest.mark.parametrize("title", DEFAULTS)
def test_defaults(title):
    """The manual is the public record of them, and tests/test_config.py holds the code to it."""
    manual = (ROOT / "docs/configuration.md").read_text(encoding="utf-8")
    section = manual.partition(f"\n## `[{title}]`\n")[2].partition("\n## ")[0]
    documented = dict(re.findall(r"^\| `(\w+)` \| (?:`(.*?)`|empty) \|", section, re.M))
    assert {key: documented.get(key) for key in DEFAULTS[title]} == DEFAULTS[title]
