"""Hosts and clients in the status, the metrics and `mhs status --hosts`."""

import os
import re
import sys
import time

import pytest

import mhs
from mhs.cli.main import main
from mhs.client.admin import read_tables
from tests.frontends.http.test_status import metrics
from tests.support import wait_for


def by(key, rows):
    return {row[key]: row for row in rows}


def test_hosts_and_clients_add_up_over_instances(make_api, origin, make_origin, capsys):
    api = make_api(scheduler={"instance_min": 2}, engine={"per_host": 3})
    gate, other = origin.gate(), make_origin("127.0.0.2")
    for port in api.server.report().ports:
        gets = "".join(f"get: {gate.url}&n={n}\n" for n in range(10))
        api.server.client(port).sock.sendall(f"name: crawler\n{gets}".encode())
    gate.wait(3)
    other.page("/busy", b"", 429, {"Retry-After": "100"})
    urls = [other.url("/busy"), other.url()]
    api.ask("/v1/fetch", {"urls": urls[:1]}, {"MHS-Client": "prober"})
    wait_for(lambda: by("host", api.status()["hosts"])["127.0.0.1"]["queued"] == 17)

    status = api.status()
    limited, paused = (by("host", status["hosts"])[f"127.0.0.{n}"] for n in (1, 2))
    # Whether it counts as slow by now depends on the machine.
    assert (limited.pop("trouble"), bool(limited.pop("response_time"))) in [(None, 0), ("slow", 1)]
    assert limited == {
        "problems": {},
        "message": "",
        "retries": 0,
        "waiting_for": "per_host (3) at 127.0.0.1",
        "host": "127.0.0.1",
        "running": 3,
        "queued": 17,
        "rate": 0.3,
        "limit": {"per_host": 3, "per_host_rate": 0},
        "errors": 0,
        "slowed": None,
        "paused_until": None,
        "clients": ["crawler"],
        "in_metrics": True,
    }
    assert (paused["host"], paused["errors"], paused["clients"]) == ("127.0.0.2", 1, ["prober"])
    assert 50 < paused["paused_until"] - time.time() <= 100
    crawler, prober = status["clients"]
    figures = [crawler[key] for key in ("name", "address", "connections", "pages", "running")]
    assert figures == ["crawler", "127.0.0.1", 2, 20, 3]
    assert (prober["pages"], prober["hosts"]) == (0, [{"host": "127.0.0.2", "requests": 1}])
    seen = metrics(api)
    assert (seen["mhs_host_queued", "127.0.0.1"], seen["mhs_client_pages", "crawler"]) == (17, 20)

    command = ["status", "--admin", f"127.0.0.1:{api.server.admin_port}"]
    assert main([*command, "--hosts"]) == 0
    rows = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    limited_row = r"127.0.0.1 \S+ 3 17 0.3/s .+ 3 at once 0 - - crawler -"
    assert any(re.fullmatch(limited_row, row) for row in rows)
    assert any(row.endswith(" a Retry-After") for row in rows)
    assert "crawler 127.0.0.1 20 3 0.3/s 3 0 B 0 0 127.0.0.1 (3)" in rows
    assert main(command) == 0
    report = capsys.readouterr().out
    assert report.startswith("MultiHttpServer") and "\n  crawler " in report
    assert "Busiest hosts" not in report


def test_each_way_to_give_a_name(make_api, origin):
    api = make_api()
    address = api.server.host, api.server.user_port
    with mhs.connect(*address, name="naïve bot") as named, mhs.connect(*address) as unnamed:
        assert named.fetch(origin.url()).ok and unnamed.fetch(origin.url()).ok
    with api.connect() as connection:  # as from a proxy, which carries several users
        for headers in ({"MHS-Client": "é".encode()}, {"User-Agent": "curl/8.1"}):
            api.ask("/v1/fetch", {"urls": [origin.url()]}, headers, on=connection)
    api.server.client().sock.sendall(f"stream\n#name piped\n{origin.url()}\n".encode())
    origin.wait_for_requests(5)
    clients = by("name", api.status()["clients"])
    program = os.path.basename(sys.argv[0].removesuffix("/__main__.py")).replace("-c", "python")
    assert clients.keys() == {"naïve bot", program, "é", "curl", "piped"}
    assert {client["requests"] for client in clients.values()} == {1}


@pytest.mark.parametrize("name", ["", "two\nlines", "x" * 65, 5])
def test_a_bad_name_is_refused(server, name):
    with pytest.raises(mhs.RequestError, match="name must be"):
        mhs.connect(server.host, server.user_port, name=name)


def test_a_name_stays_text_in_the_report(make_api):
    api = make_api()
    for name in ("Scheduler pid is 1.", "\x1b[2J\u202e" + "x" * 500):
        api.server.client().sock.sendall(f"name: {name}\n".encode())
    wait_for(lambda: len(api.status()["clients"]) == 2)
    text = read_tables("127.0.0.1", api.server.admin_port, "", 15).clients.decode()
    assert "\n  Scheduler pid is 1." in text
    assert text.replace("\n", "").isprintable()
    assert max(len(client["name"]) for client in api.status()["clients"]) == 64


def test_a_busy_host_shows_among_thousands(make_api, names, origin):
    api = make_api(engine={"dns_servers": names.address, "per_host": 1, "dns_timeout": 60})
    urls = [f"http://silent.h{n}.test/" for n in range(5000)]
    urls += [origin.url("/stall", n=n) for n in range(50)]
    with api.open("/v1/fetch", {"urls": urls}):
        wait_for(lambda: [h["queued"] for h in api.status()["hosts"][:1]] == [49])
        assert len(api.status()["hosts"]) == 20
        assert [key[1] for key in metrics(api) if key[0] == "mhs_host_queued"] == ["127.0.0.1"]
