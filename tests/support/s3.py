"""moto's S3 server in a process of its own, with a switch that makes it refuse writes."""

import json
import re
import subprocess
import sys
import urllib.request
from contextlib import contextmanager

from tests.support import ROOT

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class S3Server:
    def __init__(self, port):
        self.endpoint = f"http://127.0.0.1:{port}"
        # With keys and an endpoint, obstore asks no other address.
        self.variables = {
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_ENDPOINT_URL": self.endpoint,
            "NO_PROXY": "*",
            "no_proxy": "*",
        }
        self.put("", b"")

    def put(self, key, data):
        headers = {"Content-Type": "application/octet-stream", "x-amz-acl": "public-read-write"}
        self._request("PUT", f"/bucket/{key}".rstrip("/"), data, headers)

    def get(self, key):
        return self._request("GET", f"/bucket/{key}")

    def keys(self, prefix):
        listing = self._request("GET", f"/bucket?list-type=2&prefix={prefix}/").decode()
        return [key.removeprefix(f"{prefix}/") for key in re.findall("<Key>(.*?)</Key>", listing)]

    def refuse(self, pattern=None, after=0, status=403, times=10**9):
        """Let `after` writes pass whose path matches, and fail `times` more. None: fail none."""
        rule = {"pattern": pattern, "after": after, "status": status, "times": times}
        self._request("PUT", "/_rule", json.dumps(rule).encode())

    def _request(self, method, path, data=None, headers=()):
        headers = {
            "Authorization": "AWS4-HMAC-SHA256 Credential=test/0/us-east-1/s3/",
            **dict(headers),
        }
        request = urllib.request.Request(self.endpoint + path, data, headers, method=method)
        with _DIRECT.open(request) as response:
            return response.read()


@contextmanager
def s3_server():
    command = [sys.executable, "-m", __name__]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT) as process:
        try:
            yield S3Server(int(process.stdout.readline()))
        finally:
            process.kill()


def _serve():
    import logging
    import threading

    from moto.moto_server.werkzeug_app import create_backend_app
    from werkzeug import Request, Response
    from werkzeug.serving import make_server

    moto, rule, one_at_a_time = create_backend_app("s3"), {"pattern": None}, threading.Lock()

    def answer(request):
        if request.path == "/_rule":
            rule.update(json.loads(request.get_data()))
            return Response()
        is_write = request.method not in ("GET", "HEAD")
        if is_write and rule["pattern"] and re.search(rule["pattern"], request.path):
            rule["after"] -= 1
            if -rule["times"] <= rule["after"] < 0:
                request.get_data()
                return Response("<Error><Code>AccessDenied</Code></Error>", rule["status"])
        return moto

    def application(environ, start_response):
        with one_at_a_time:  # moto's conditional writes are not atomic
            return list(answer(Request(environ))(environ, start_response))

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, application, threaded=True)
    print(server.port, flush=True)
    server.serve_forever()


if __name__ == "__main__":
    _serve()
