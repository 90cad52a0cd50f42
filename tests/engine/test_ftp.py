import contextlib
import itertools
import socket
import socketserver
import subprocess
import sys
import threading

import pytest

from tests.engine.helpers import errors
from tests.support import content

SERVER = """
import logging, sys
from pyftpdlib import authorizers, handlers, servers

logging.basicConfig(level=logging.CRITICAL)
handler = handlers.FTPHandler
handler.auth_failed_timeout = 0.001
handler.authorizer = authorizers.DummyAuthorizer()
handler.authorizer.add_anonymous(sys.argv[1] + "/public")
handler.authorizer.add_user("ann", "p@ss", sys.argv[1] + "/private")
server = servers.FTPServer(("127.0.0.1", 0), handler)
print(server.address[1], flush=True)
server.serve_forever()
"""
FILES = {"public/small": content(100), "public/a é": content(2_000_000), "private/own": b"mine"}


@pytest.fixture(scope="module")
def ftp(tmp_path_factory):
    """The URL of a pyftpdlib server."""
    root = tmp_path_factory.mktemp("ftp")
    for name, body in FILES.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_bytes(body)
    command = [sys.executable, "-c", SERVER, root]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE) as server,
        contextlib.ExitStack() as stack,
    ):
        stack.callback(server.kill)
        yield f"ftp://127.0.0.1:{int(server.stdout.readline())}"


def test_files_and_listings(client, ftp):
    pages = list(client.fetch_all([f"{ftp}/small", f"{ftp}/a é"] * 5, concurrency=3, deadline=10))
    assert not errors(pages)
    assert all(page.body == FILES["public" + page.url.removeprefix(ftp)] for page in pages)
    assert b"small" in client.fetch(f"{ftp}/").body


def test_a_download(client, ftp, tmp_path):
    assert client.download(f"{ftp}/a é", tmp_path / "file").ok
    assert (tmp_path / "file").read_bytes() == FILES["public/a é"]


def test_a_login_serves_only_its_own_request(client, ftp):
    assert client.fetch(f"{ftp}/own", auth=("ann", "p@ss")).body == b"mine"
    assert client.fetch(f"{ftp}/own".replace("://", "://ann:p%40ss@")).body == b"mine"
    assert client.fetch(f"{ftp}/own").error == "ftp"
    assert client.fetch(f"{ftp}/own", auth=("ann", "wrong")).error == "ftp"


def test_head_tells_whether_a_file_exists(client, ftp):
    page = client.fetch(f"{ftp}/small", method="HEAD")
    assert (page.error, page.body) == (None, b"")
    assert client.fetch(f"{ftp}/absent", method="HEAD").error == "ftp"


def test_what_ftp_refuses(client, ftp):
    assert client.fetch(f"{ftp}/a é", max_body=1000).error == "too_large"
    assert client.fetch(f"{ftp}/small", method="DELETE").error == "bad_request"
    assert client.fetch(f"{ftp}/small%0D%0ADELE%20small").error == "bad_url"
    assert client.fetch(f"{ftp}/small").body == FILES["public/small"]


@pytest.fixture
def balky_ftp():
    """balky_ftp("RETR", 450) is the URL of a server that answers that command so."""
    with contextlib.ExitStack() as stack:

        def make(command, code):
            class Handler(socketserver.StreamRequestHandler):
                def handle(self):
                    with socket.create_server(("127.0.0.1", 0)) as data:
                        replies = {"hello": "220 hi", "USER": "230 in", "PWD": '257 "/"'}
                        replies["EPSV"] = f"229 ok (|||{data.getsockname()[1]}|)"
                        replies |= {"SIZE": "213 5", "QUIT": "221 bye", command: f"{code} not now"}
                        for line in itertools.chain([b"hello"], self.rfile):
                            reply = replies.get(line.split()[0].decode(), "200 ok")
                            self.wfile.write(f"{reply}\r\n".encode())

            server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
            server.daemon_threads = True
            stack.enter_context(server)
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
            stack.callback(server.shutdown)
            return f"ftp://127.0.0.1:{server.server_address[1]}/file"

        yield make


@pytest.mark.parametrize(
    ("command", "code", "attempts"),
    [("hello", 421, 2), ("USER", 421, 2), ("RETR", 550, 1)]
    + [("RETR", code, 2) for code in (421, 425, 450, 451)],
)
def test_replies_that_mean_later_are_retried(embed, balky_ftp, command, code, attempts):
    page = embed(retry_delay=0.001).fetch(balky_ftp(command, code), retries=1, deadline=10)
    assert (page.error, page.attempts) == ("ftp", attempts)
    assert attempts == 1 or f"{code} not now" in page.message
