"""The program that lives in the tests' network namespace: python web_server.py FOLDER LOG.

It serves the folder at 127.0.0.1 and 127.0.0.3, and notes each request in the log. It also notes
whatever reaches 127.0.0.2, by TCP or UDP, which stands for an address that the guard refuses.
"""

import json
import socket
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

PORT = 8000  # the namespace is the tests' own, so it is free


def note(**entry):
    with open(sys.argv[2], "a") as log:
        log.write(json.dumps(entry) + "\n")


class Handler(SimpleHTTPRequestHandler):
    """`?to=URL` redirects, and `?status=N` gives that status."""

    def send_head(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        headers = {name.lower(): value for name, value in self.headers.items()}
        host = self.server.server_address[0]
        note(host=host, method=self.command, path=self.path, headers=headers, body=body)
        query = {name: values[0] for name, values in parse_qs(urlsplit(self.path).query).items()}
        if not query.keys() & {"to", "status"}:
            return super().send_head()
        self.send_response(int(query.get("status", 302)))
        self.send_header("Location", query.get("to", ""))
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_POST = SimpleHTTPRequestHandler.do_GET

    def end_headers(self):
        self.send_header("Access-Control-Allow-Origin", "*")
        super().end_headers()

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        pass  # a client has hung up


def trap(sock):
    while True:
        sock.accept()[0].close() if sock.type == socket.SOCK_STREAM else sock.recv(2000)
        note(host="127.0.0.2", path=sock.type.name)


def main():
    handler = partial(Handler, directory=sys.argv[1])
    jobs = [Server((host, PORT), handler).serve_forever for host in ("127.0.0.1", "127.0.0.3")]
    jobs.append(partial(trap, socket.create_server(("127.0.0.2", PORT))))
    for port in PORT, 53:
        datagrams = socket.socket(type=socket.SOCK_DGRAM)
        datagrams.bind(("127.0.0.2", port))
        jobs.append(partial(trap, datagrams))
    for job in jobs:
        threading.Thread(target=job, daemon=True).start()
    print("ready", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main()
