import os
import signal
import socket

from mhs.version import VERSION
from tests.server.helpers import burden, visit
from tests.support.line import read_port


def test_the_exact_report(make_server, origin):
    server = make_server("Admin: 0\nUser: 0\nInstancemin: 2\nInstancemax: 5\nLoad: 25 pps\n")
    one, two = server.report().instances
    gate = origin.gate()
    for port, pages in ((one.port, 2), (one.port, 3), (two.port, 1)):
        burden(server.client(port), gate, pages)
    assert server.report().text == (
        f"MultiHttpServer {VERSION}\n"
        f"running on {socket.gethostname()}.\n"
        "You are connecting from 127.0.0.1.\n"
        f"Adminport is {server.admin_port}, userport is {server.user_port}.\n"
        "From 2 up to 5 MHS instances can be created.\n"
        "Critical load is 25.\n"
        "\n"
        "2 instances running:\n"
        f"{one.port}: 2 connections, 5 pages.\n"
        f"{two.port}: 1 connections, 1 pages.\n"
        "\n"
        f"Scheduler pid is {server.pid}.\n"
        f"Instance {one.port} has pid {one.pid}.\n"
        f"Instance {two.port} has pid {two.pid}.\n"
    )


def test_a_frozen_instance_does_not_hold_up_the_report(make_server):
    server = make_server(scheduler={"heartbeat": 3600})
    before = server.report()
    os.kill(before.pids[0], signal.SIGSTOP)
    assert read_port(server.admin_port) == before.text


def test_what_a_visitor_sends_does_not_matter(server):
    junk = b"\xff\x00junk\r\n" * 5000
    assert int(visit(server.user_port, junk)) in server.report().ports
    assert visit(server.admin_port, junk).startswith("MultiHttpServer")


def test_without_the_line_frontend_the_user_port_says_so(make_server):
    server = make_server(server={"frontends": "http"})
    assert visit(server.user_port) == "the line frontend is not switched on\n-Error-\n"
