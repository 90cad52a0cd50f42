import socket
import time
from collections import Counter
from contextlib import ExitStack

import pytest

from tests.server.helpers import SELECTORS, burden, call, started
from tests.support import gone, wait_for
from tests.support.helpers import accepts, free_range

NEVER = 3600


def test_the_user_port_names_the_least_busy_instance(make_server, origin):
    server = make_server(scheduler={"instance_min": 3})
    gate = origin.gate()
    ports = server.report().ports
    for port, pages in zip(ports, (9, 2, 6), strict=True):
        burden(server.client(port), gate, pages)
    server.wait_for_report(lambda report: report.pages == 17)
    assert server.instance_port() == ports[1]


def test_a_burst_is_spread_before_any_client_arrives(make_server):
    server = make_server(scheduler={"instance_min": 3})
    with ExitStack() as stack:
        address = (server.host, server.user_port)
        burst = [stack.enter_context(socket.create_connection(address, 15)) for _ in range(300)]
        answers = Counter(int(sock.recv(100)) for sock in burst)
    assert answers == dict.fromkeys(server.report().ports, 100)


@pytest.mark.parametrize("selector", SELECTORS)
def test_instances_grow_at_the_threshold_and_shrink_again(make_server, origin, selector):
    # Without a heartbeat, only the instances' own reports can cause all this.
    scheduler = {"instance_max": 3, "load": 3, "heartbeat": NEVER, "retire_after": 0.1}
    server = make_server(scheduler=scheduler, engine={"selector": selector})
    gate = origin.gate()
    clients = []
    for count in (1, 2, 3):
        wait_for(lambda count=count: len(started(server)) == count)
        ports = server.wait_for_report(lambda r, count=count: len(r.ports) == count).ports
        clients.append(server.client(ports[-1]))
        burden(clients[-1], gate, 2)
        assert server.report().pages == 3 * count - 1
        assert len(started(server)) == count
        burden(clients[-1], gate, 3)
    assert "the least busy has 3 pages, and load is 3" in server.log
    report = server.wait_for_report(lambda report: report.pages == 9)
    assert started(server) == report.pids

    for client in clients:
        client.close()
    [left] = server.wait_for_report(lambda report: len(report.pids) == 1).instances
    assert server.log.count("no client for 0.1 s") == 2
    for instance in report.instances:
        assert gone(instance.pid) == (instance.pid != left.pid)
        assert accepts(instance.port) == (instance.port == left.port)


def test_queued_running_and_held_pages_all_count(make_server, origin):
    server = make_server(engine={"max_transfers": 1})
    client, gate = server.client(), origin.gate()
    client.do(f"get: {origin.url()}")
    assert client.wait(origin.url()) == "received"
    burden(client, gate, 2)
    gate.wait()
    assert server.report().pages == 3
    client.do(f"kill: {origin.url()}")
    assert server.report().pages == 2


def _two_instances(make_server, origin, retire_after, **sections):
    """A server, a client that keeps the first instance at `load`, and the spare instance."""
    scheduler = {"load": 1, "instance_max": 2, "retire_after": retire_after}
    server = make_server(scheduler=scheduler, **sections)
    client = server.client()
    burden(client, origin.gate(), 1)
    spare = server.wait_for_report(lambda report: len(report.ports) == 2).instances[1]
    return server, client, spare


def test_an_instance_stays_while_its_leaving_would_cause_a_fork(make_server, origin):
    server, client, spare = _two_instances(make_server, origin, 0)
    for _ in range(20):
        assert spare.pid in server.report().pids
    client.do(f"kill: {client.value('stack')}")
    wait_for(lambda: gone(spare.pid))
    assert client.value("stacksize") == "0"


def test_an_instance_stays_for_a_client_and_for_retire_after(make_server, origin):
    server, client, spare = _two_instances(make_server, origin, 0.2)
    visitor = server.client(spare.port)
    server.wait_for_report(lambda report: report.connections == 2)
    client.do(f"kill: {client.value('stack')}")
    assert visitor.fetch(origin.url("/delay/0.3")) == b"ok"
    assert "retiring" not in server.log
    left_at = time.monotonic()
    visitor.close()
    server.wait_for_log(f"retiring instance {spare.port} ")
    assert time.monotonic() - left_at >= 0.2


def test_an_instance_stays_for_a_client_that_was_given_its_port(make_server, origin):
    server, client, spare = _two_instances(make_server, origin, 0)
    assert server.instance_port() == spare.port
    client.do(f"kill: {client.value('stack')}")
    client.fetch(origin.url("/delay/0.2"))
    with server.client(spare.port) as late:
        assert late.banner.ok
    wait_for(lambda: gone(spare.pid))


def test_health_checks_keep_no_instance_from_retiring(make_server, origin):
    frontends = {"frontends": "line, http"}
    server, client, _ = _two_instances(make_server, origin, 0.5, server=frontends)
    client.close()
    wait_for(lambda: call(server.http_port, "/healthz") and "retiring" in server.log)
    assert server.wait_for_report(lambda report: len(report.pids) == 1)


def test_instance_ports_bound_the_instances_and_skip_a_port_in_use(make_server, origin):
    ports = free_range(3)
    with socket.create_server(("127.0.0.1", ports[1])):
        settings = {"instance_ports": f"{ports[0]}-{ports[2]}"}
        server = make_server(server=settings, scheduler={"load": 1})
        gate = origin.gate()
        burden(server.client(), gate, 1)
        assert server.wait_for_report(lambda r: len(r.ports) == 2).ports == [ports[0], ports[2]]
        burden(server.client(), gate, 1)
        server.wait_for_log("can't start an instance: every port of instance_ports is in use")
    burden(server.client(server.wait_for_report(lambda r: len(r.ports) == 3).ports[2]), gate, 1)
    mark = len(server.log)
    assert server.report().pages == server.report().pages == 3
    assert server.log[mark:] == ""
