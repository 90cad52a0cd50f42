"""Git's own HTTP server, as a handler for `Origin.route`."""

import subprocess

from tests.support.helpers import require


def git_backend(folder):
    """Serves the repositories in `folder`, and lets anybody push to them."""
    command = require("git"), "http-backend"

    def answer(exchange):
        variables = {
            "GIT_PROJECT_ROOT": str(folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": exchange.headers.get("git-protocol", ""),
            "REMOTE_USER": "a",
            "REQUEST_METHOD": exchange.method,
            "PATH_INFO": exchange.path,
            "QUERY_STRING": exchange.target.partition("?")[2],
            "CONTENT_TYPE": exchange.headers.get("content-type", ""),
        }
        output = subprocess.check_output(command, input=exchange.body, env=variables)
        head, _, body = output.partition(b"\r\n\r\n")
        exchange.reply(200, body, [line.split(": ", 1) for line in head.decode().split("\r\n")])

    return answer
