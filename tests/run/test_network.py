"""What the command can reach, and what `mhs run` says of it."""

import json
import os
import socket
import stat

import pytest

from tests.bulk.conftest import run_here
from tests.frontends.proxy.rig import sections
from tests.run.conftest import curl, python
from tests.support import content, free_port, require

# The outcome of a TCP connection to a port, and of a datagram for another.
RAW = """
import errno, os, socket, sys
print(os.getuid(), errno.errorcode.get(socket.socket().connect_ex((sys.argv[1], int(sys.argv[2])))))
socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", (sys.argv[1], int(sys.argv[2])))
"""
# It starts servers, and asks them and the URLs in its arguments by turns.
OWN_SERVERS = """
import http.server, requests, ssl, sys, threading
class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_POST(self):
        body = self.path.encode() + self.rfile.read(int(self.headers["Content-Length"]))[-1:]
        self.wfile.write(b"HTTP/1.1 200 OK\\r\\nContent-Length: 5\\r\\n\\r\\n" + body)
session, (certificate, key, *others) = requests.Session(), sys.argv[1:]
for scheme in ("http", "https"):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    if scheme == "https":
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    for url in others:
        print(session.get(url).text)
    print(session.post(f"{scheme}://localhost:{server.server_port}/own", b"!" * 2000000).text)
"""
# Root's Python and this checkout may be closed to other users, so this imports all it needs first.
AS_A_USER = """
import ctypes, importlib.metadata, os, sys, encodings.idna
import mhs.cli.main, mhs.cli.run, mhs.cli.cookies, mhs.run.proxy, mhs.run.signals
import mhs_frontends.proxy.authority, mhs.net.loop, mhs.server.plugins, gettext, locale, shutil
mhs.net.loop.Loop().close()
mhs_frontends.proxy.authority.LocalAuthority().context_for("a.test")
if os.getuid() == 0:
    os.setgroups([]); os.setgid(4321); os.setuid(4321)
    ctypes.CDLL(None).prctl(4, 1, 0, 0, 0)  # dumpable again, as after an exec
"""


def log_of(run):
    return [json.loads(line) for line in (run.folder / "log").read_text().splitlines()]


def test_allow_lets_only_its_hosts_through(run, site, namespaces, names):
    (run.folder / "mhs.ini").write_text(f"[engine]\ndns_servers = {names.address}\n")
    urls = "https://other.test/", "http://other.test/", site.url()
    done = run("-c", "mhs.ini", "--allow", site.host, "--log", "log", *curl(*urls))
    assert done.stdout == b"mhs: blocked: other.test is not in allow_hosts\nok"
    assert done.stderr.endswith("1 request fetched from 1 host (2 B), 2 refused (other.test)\n")
    assert [entry["error"] for entry in log_of(run)] == ["blocked", "blocked", None]
    assert names.queries == []


def test_a_raw_socket_gets_nowhere(run, site, namespaces):
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind((site.host, site.port))
        done = run("--allow", site.host, *python(RAW, site.host, site.port))
        assert done.stdout.split() == [b"%d" % os.getuid(), b"ECONNREFUSED"]
        with pytest.raises(BlockingIOError):
            udp.recv(1, socket.MSG_DONTWAIT)
        assert site.connections == 0
        done = run("--allow", site.host, "--no-isolate", *python(RAW, site.host, site.port))
        assert (done.stdout.split()[1], udp.recv(1)) == (b"None", b"x")


def test_a_resolvers_socket_is_hidden(run, namespaces):
    code = "import socket; print(socket.socket(socket.AF_UNIX).connect_ex('resolver') != 0)"
    before = f"from mhs.run import linux; linux.RESOLVER_SOCKETS[:] = ['{run.folder}/resolver']"
    with socket.socket(socket.AF_UNIX) as resolver:
        resolver.bind(f"{run.folder}/resolver")
        resolver.listen()
        assert run("--allow", "a.test", *python(code), before=before).stdout == b"True\n"
        assert stat.S_ISSOCK(os.stat(run.folder / "resolver").st_mode)


def test_it_refuses_to_start_without_namespaces(run, namespaces):
    # The limit is that of a namespace which this test makes.
    script = 'echo 0 >/proc/sys/user/max_user_namespaces && exec "$@"'
    inner = run.command("--allow", "a.test", "--", "touch", "ran")
    done = run("--", require("unshare"), "-Ur", "sh", "-c", script, "sh", *inner, status=2)
    assert "--no-isolate" in done.stderr
    assert not (run.folder / "ran").exists()


def test_a_user_who_is_not_root(run, make_origin, namespaces):
    site, fetch = make_origin("127.0.0.2"), f"{require('curl')} -s"
    script = f"id -u; {fetch} {site.url()}; {fetch} --noproxy '*' {site.url()}; echo $?"
    env = run.env | {"TMPDIR": "/tmp"}
    done = run("--allow", site.host, "--", "sh", "-c", script, before=AS_A_USER, env=env, cwd="/")
    assert done.stdout == b"%d\nok7\n" % (os.getuid() or 4321)


def test_root_keeps_other_users_files_and_they_cannot_use_its_proxy(run, site, namespaces):
    if os.getuid():
        pytest.skip("only root can be several users")
    (run.folder / "theirs").touch(0o600)
    os.chown(run.folder / "theirs", 4321, 4321)
    done = run("--allow", "a.test", "--", "sh", "-c", "cat theirs && stat -c %u theirs")
    assert done.stdout == b"4321\n"
    fetch = f"{require('curl')} -sk {site.url()}"
    script = f"{require('setpriv')} --reuid 4321 {fetch} || echo refused; {fetch}"
    assert run("--", "sh", "-c", script).stdout == b"refused\nok"


@pytest.mark.slow
def test_the_commands_own_servers_are_reached_and_the_machines_are_recorded(
    run, origin, authority, namespaces
):
    own = OWN_SERVERS, authority.server_cert, authority.server_key
    assert run("--allow", "a.test", *python(*own)).stdout == b"/own!\n" * 2
    for flags in (("--allow", "127.0.0.1"), ("--record", "tape"), ("--replay", "tape")):
        if "--replay" in flags:
            origin.stop()
        done = run(*flags, *python(*own, origin.url()))
        assert done.stdout == b"ok\n/own!\n" * 2
        assert "mhs run: 2 requests" in done.stderr


def test_the_machines_loopback_is_otherwise_direct_or_out_of_reach(run, origin, namespaces):
    assert run(*curl(origin.url())).stdout == b"ok"
    run("--allow", "a.test", *curl(origin.url()), status=7)
    urls = f"http://localhost:{free_port()}/", origin.url(), origin.url(host="localhost")
    done = run("--allow", "localhost", *curl(*urls))
    assert done.stdout == b"mhs: blocked: 127.0.0.1 is not in allow_hosts\nok"
    assert len(origin.requests) == 2


def test_a_miss_fails_the_run_and_nobody_is_contacted(run, site, namespaces):
    run("--record", "tape", *curl("-u", "me:hunter2", site.url("/echo/a")))
    connections = site.connections
    upgrade = "-H", "Connection: Upgrade", "-H", "Upgrade: websocket", site.url("/ws")
    done = run("--replay", "tape", *curl(site.url("/echo/b"), "--next", *upgrade), status=1)
    assert done.stderr.splitlines() == [
        f"mhs run: not_recorded: GET {site.url('/echo/b')} is not recorded; "
        f"the nearest is GET {site.url('/echo/a')}",
        "mhs run: not_recorded: a tunnel or WebSocket "
        f"to {site.host}:{site.port} can't be replayed",
        "mhs run: 0 requests replayed, 0 refused, 2 not recorded",
    ]
    assert site.connections == connections


def test_a_crawls_warc_replays(run, make_origin, namespaces):
    site = make_origin("127.0.0.2")
    start = site.page("/", '<a href="/gzip/900">a</a>', headers={"Content-Type": "text/html"})
    assert run_here("crawl", start, "-o", run.folder, "--format=warc")[0] == 0
    site.stop()
    [file] = run.folder.glob("*.warc.gz")
    assert run("--replay", file, *curl(site.url("/gzip/900"))).stdout == content(900)


def test_origins_are_verified_by_what_the_user_trusts(run, site):
    ca_file = run.env.pop("SSL_CERT_FILE")
    assert "1 failed (127.0.0.2: certificate: " in run(*curl("-k", site.url())).stderr
    run.env["REQUESTS_CA_BUNDLE"] = ca_file
    assert run(*curl(site.url())).stdout == b"ok"


def test_the_users_own_proxy_is_the_way_on(run, origin, namespaces):
    origin.route("*", lambda exchange: exchange.reply(200, exchange.target))
    run.env |= {"http_proxy": origin.url(""), "ALL_PROXY": origin.url("")}
    assert run("--allow", "a.test", *curl("http://a.test/x")).stdout == b"http://a.test/x"


@pytest.mark.slow
@pytest.mark.parametrize("intercept", ["yes", "no"])
def test_a_servers_proxy(run, site, make_server, authority, intercept):
    given = {"server": {"token": "s3cret/+"}, "engine": {"cache_dir": "cache"}}
    server = make_server(sections(authority.ca_file, {"intercept": intercept}, **given))
    at_proxy, at_user = (f"127.0.0.1:{port}" for port in (server.proxy_port, server.user_port))
    assert "MHS_TOKEN" in run("--server", at_proxy, "--", "true", status=1).stderr
    run.env["MHS_TOKEN"] = "s3cret/+"
    fetch = curl(site.url(header="Cache-Control: max-age=600"))
    assert run("--server", at_proxy, *fetch).stdout == b"ok"
    done = run("--server", at_user, "--log", "log", *fetch)
    assert (done.stdout, len(log_of(run))) == (b"ok", 1)
    assert len(site.requests) == (1 if intercept == "yes" else 2)


def test_a_server_without_the_frontend(run, server):
    done = run("--server", f"127.0.0.1:{server.user_port}", "--", "true", status=1)
    assert "has no proxy frontend" in done.stderr
