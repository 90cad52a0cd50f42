"""Use an installed mhs through each way in. Run it with the Python of the venv under test."""

import contextlib
import http.client
import http.server
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import mhs

BIN = Path(sys.executable).parent
PAGE = "A page from the origin.\n"


class Origin(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "application/pdf" if ".pdf" in self.path else "text/plain")
        self.send_header("Content-Length", str(len(PAGE)))
        self.end_headers()
        self.wfile.write(PAGE.encode())

    def log_message(self, *_):
        pass


def free_ports(count):
    with contextlib.ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def wait_for_port(port, *, listening=True):
    for _ in range(600):
        with socket.socket() as probe:
            if (probe.connect_ex(("127.0.0.1", port)) == 0) == listening:
                return
        time.sleep(0.05)
    sys.exit(f"port {port} did not {'open' if listening else 'close'}")


def talk(port, script=""):
    with socket.create_connection(("127.0.0.1", port), 30) as sock, sock.makefile() as replies:
        if script:
            sock.sendall(script.encode())
        return replies.read()


def call(port, method, path, body=None):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as web:
        web.request(method, path, body, {"Content-Type": "application/json"})
        response = web.getresponse()
        text = response.read().decode()
    assert response.status == 200, f"{method} {path}: {response.status} {text}"
    return text


def run(*arguments):
    return subprocess.check_output([BIN / "mhs", *arguments], text=True, timeout=60)


@contextlib.contextmanager
def running(command, *arguments):
    with subprocess.Popen([BIN / command, *arguments]) as process:
        try:
            yield
        finally:
            process.terminate()


def check_line_protocol(user_port, url):
    replies = talk(int(talk(user_port)), f"get: {url}\nwaitsuccess 20\nshow: {url}\nbye\n")
    assert replies.endswith(f"{url}\n-Ok-\n{PAGE}-Ok-\nbye\n-Ok-\n"), replies


def check_http_frontend(port, url):
    result = json.loads(call(port, "POST", "/v1/fetch", json.dumps({"urls": [url]})))
    assert result["body"] == PAGE, result
    page = call(port, "GET", "/")
    assert "<title>" in page, page
    for asset in re.findall(r'<(?:script|link)[^>]* (?:src|href)="/?([\w./-]+)"', page):
        assert call(port, "GET", f"/{asset}"), asset
    assert "/v1/fetch" in json.loads(call(port, "GET", "/openapi.json"))["paths"]


def check_commands(url, folder):
    assert run("first", url) == PAGE
    run("fetch", url, "-o", folder / "pages")
    record = json.loads((folder / "pages/manifest.jsonl").read_text().splitlines()[-1])
    assert (folder / "pages" / record["path"]).read_text() == PAGE


def check_hint_for_an_extra(url):
    """The command that the error names must make the extra work."""

    def complaint():
        command = [BIN / "mhs", "get", f"{url}.pdf", "--format=markdown"]
        return subprocess.run(command, capture_output=True, text=True, timeout=60).stderr

    subprocess.run(complaint().partition("`pdf`: ")[2], shell=True, check=True)
    assert "PDF" in complaint() and "`pdf`" not in complaint(), complaint()


def main(url, folder):
    assert Path(mhs.__file__).is_relative_to(sys.prefix), f"mhs comes from {mhs.__file__}"
    user_port, admin_port, http_port, launcher_port = free_ports(4)
    config = folder / "mhs.ini"
    config.write_text(
        f"[server]\nuser_port = {user_port}\nadmin_port = {admin_port}\nfrontends = line, http\n"
        f"[frontend:http]\nport = {http_port}\n"
    )
    with running("mhs-server", "-c", config):
        wait_for_port(user_port)
        check_line_protocol(user_port, url)
        check_http_frontend(http_port, url)
        with mhs.connect("127.0.0.1", user_port) as client:
            assert client.fetch(url).text == PAGE
    with running("mhs-launcher", "-c", config, "--port", str(launcher_port)):
        wait_for_port(launcher_port)
        ports = call(launcher_port, "GET", "/startMHS?command=start")
    pid = int(re.search(r"Scheduler pid is (\d+)", talk(admin_port))[1])
    try:
        assert ports == f"{user_port}\n{admin_port}\n", ports
        check_line_protocol(user_port, url)
    finally:
        os.kill(pid, signal.SIGTERM)
        wait_for_port(admin_port, listening=False)
    check_commands(url, folder)
    check_hint_for_an_extra(url)
    print(f"The package in {sys.prefix} works.")


if __name__ == "__main__":
    origin = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Origin)
    threading.Thread(target=origin.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as temporary:
        main(f"http://127.0.0.1:{origin.server_port}/page.txt", Path(temporary))
