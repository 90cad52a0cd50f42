"""A real site from a real nginx, through the config file that ships."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from tests.support import ROOT, LineClient, wait_for

CLIENTS = 8
BATCH = 60  # above `load`


def _shipped_config(**changes):
    text = (ROOT / "conf/mhs.ini").read_text()
    for key, value in changes.items():
        text, count = re.subn(rf"^{key} =.*", f"{key} = {value}", text, flags=re.M)
        assert count == (2 if key == "port" else 1)  # the HTTP frontend's, and the proxy's
    return text


@pytest.mark.slow
@pytest.mark.parametrize(("tls", "protocol"), [(False, "HTTP/1.1"), (True, "HTTP/2.0")])
def test_eight_clients_fetch_all_of_a_site(make_server, site, tls, protocol):
    ports = {"user_port": 0, "admin_port": 0, "port": 0}
    server = make_server(_shipped_config(**ports, ca_file=site.ca_file, retire_after=0.2))
    files = sorted(path for path in site.root.rglob("*") if path.is_file())
    assert len(files) > 500
    earlier = len(site.requests)
    assert len(server.report().instances) == 1
    all_busy = threading.Barrier(CLIENTS, timeout=15)

    def url(path):
        return site.url(quote(str(path.relative_to(site.root))), tls=tls)

    def work(share):
        with LineClient.via(server.user_port) as client:
            for start in range(0, len(share), BATCH):
                batch = share[start : start + BATCH]
                for path in batch:
                    client.do(f"get: {url(path)}")
                if not start:
                    server.wait_for_report(lambda report: len(report.instances) > 1)
                    all_busy.wait()
                for path in batch:
                    assert client.wait(url(path)) == "received"
                    same = client.raw(url(path)) == path.read_bytes()
                    assert same, path
                    client.do(f"kill: {url(path)}")
        return len(share)

    with ThreadPoolExecutor(CLIENTS) as pool:
        assert sum(pool.map(work, (files[n::CLIENTS] for n in range(CLIENTS)))) == len(files)
    report = server.wait_for_report(lambda r: len(r.instances) == 1 and not r.connections)
    assert report.pages == 0
    assert "lost" not in server.log
    wait_for(lambda: len(site.requests) >= earlier + len(files))  # nginx logs after it has replied
    assert [request[:2] for request in site.requests[earlier:]] == [(protocol, "200")] * len(files)
