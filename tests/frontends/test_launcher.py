import contextlib
import http.client
import os
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from wsgiref.util import setup_testing_defaults
from wsgiref.validate import validator

import psutil
import pytest

from mhs_frontends.launcher import control, main, make_application
from tests.server.helpers import linux_only
from tests.support import LineClient, Report, gone, require, wait_for
from tests.support.helpers import free_port, free_range
from tests.support.line import read_port
from tests.support.server import ini

START, STATUS = "/startMHS?command=start", "/startMHS?command=status"
BEARER = {"HTTP_AUTHORIZATION": "Bearer secret"}


class Setting:
    """A config file and a log in a folder, and every process that a test starts around them."""

    def __init__(self, folder):
        self.folder = folder
        self.config = folder / "mhs.ini"
        self.log = folder / "server.log"
        self._processes = []
        self.configure()

    def configure(self, **server):
        self.config.write_text(ini({"server": server}))

    def application(self):
        return validator(make_application(self.config, self.log))

    def serve(self, *command):
        """Run a web server. Gives its process and its port."""
        output = self.folder / f"web{len(self._processes)}.log"
        env = os.environ | {"TMPDIR": str(self.folder)}
        with output.open("wb") as log:
            process = subprocess.Popen(command, stderr=log, env=env, start_new_session=True)
        self._processes.append(process)
        pattern = r"(?:launcher_port=|Listening at: http://127.0.0.1:)(\d+) "
        found = wait_for(lambda: re.search(pattern, output.read_text()), message=output.read_text)
        return process, int(found[1])

    def launcher(self):
        options = ("-c", self.config, "--port", "0", "--log", self.log)
        return self.serve(require("mhs-launcher"), *options)

    @property
    def servers(self):
        """The pid of each server that became ready."""
        text = self.log.read_text() if self.log.exists() else ""
        return [int(pid) for pid in re.findall(r"ready: .* pid=(\d+)", text)]

    def close(self):
        for pid in (*self.servers, *(process.pid for process in self._processes)):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal.SIGKILL)
        for process in self._processes:
            process.wait()
        wait_for(lambda: all(map(gone, self.servers)))


@pytest.fixture
def setting(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with contextlib.closing(Setting(tmp_path)) as setting:
        yield setting


def get(port, target, headers=(), source="127.0.0.1"):
    web = http.client.HTTPConnection("127.0.0.1", port, 15, (source, 0))
    with contextlib.closing(web):
        web.request("GET", target, headers=dict(headers))
        response = web.getresponse()
        assert response.headers.get_content_type() == "text/plain"
        return response.status, response.read().decode()


def call(application, target, **changes):
    path, _, query = target.partition("?")
    environ = {"SCRIPT_NAME": "", "PATH_INFO": path, "QUERY_STRING": query}
    environ |= {"REMOTE_ADDR": "127.0.0.1"} | changes
    setup_testing_defaults(environ)
    heads = []
    with contextlib.closing(application(environ, lambda *head: heads.append(head))) as body:
        return int(heads[0][0][:3]), b"".join(body).decode()


def _all_at_once(ports, count):
    with ThreadPoolExecutor(count) as pool:
        return set(pool.map(lambda n: get(ports[n % len(ports)], START), range(count)))


def test_simultaneous_calls_start_one_server_which_outlives_the_launchers(setting, origin):
    launchers, ports = zip(setting.launcher(), setting.launcher(), strict=True)
    assert get(ports[0], STATUS) == (200, "stopped\n")
    [(status, text)] = _all_at_once(ports, 60)
    user_port, admin_port = map(int, text.splitlines())
    assert (status, text) == (200, f"{user_port}\n{admin_port}\n")
    assert get(ports[1], STATUS) == (200, f"running\n{text}")
    for launcher in launchers:
        os.killpg(launcher.pid, signal.SIGTERM)
        assert launcher.wait(15) == 0
    assert setting.servers == [Report(read_port(admin_port)).scheduler_pid]
    with LineClient.via(user_port) as client:
        assert client.fetch(origin.url(body="hi")) == b"hi"
    assert call(setting.application(), START) == (200, text)


def test_under_gunicorn(setting):
    factory = f"make_application({str(setting.config)!r}, {str(setting.log)!r})"
    options = ("--bind", "127.0.0.1:0", "--workers", "2", "--threads", "4")
    web, port = setting.serve(require("gunicorn"), *options, f"mhs_frontends.launcher:{factory}")
    [(status, text)] = _all_at_once([port], 16)
    assert status == 200
    os.killpg(web.pid, signal.SIGKILL)
    assert setting.servers == [Report(read_port(int(text.split()[1]))).scheduler_pid]
    held = {c.laddr.port for c in psutil.Process(setting.servers[0]).net_connections()}
    assert port not in held


def test_under_cgi_nothing_of_the_request_reaches_the_server(setting):
    script = "import sys, mhs_frontends.launcher as l, wsgiref.handlers as h\n"
    script += "h.CGIHandler().run(l.make_application(*sys.argv[1:]))"
    request = {
        "REQUEST_METHOD": "GET",
        "SCRIPT_NAME": "/cgi-bin/startMHS",
        "QUERY_STRING": "command=start&config=marker&-c=marker",
        "REMOTE_ADDR": "127.0.0.1",
        "HTTP_PROXY": "marker",
        "NOTIFY_SOCKET": str(setting.folder / "marker"),
    }
    command = [sys.executable, "-c", script, setting.config, setting.log]
    env = os.environ | {"TMPDIR": str(setting.folder)} | request
    assert subprocess.check_output(command, env=env, timeout=15).startswith(b"Status: 200 OK")
    server = psutil.Process(*setting.servers)
    assert server.cmdline()[1:] == ["-m", "mhs.cli.server", "-c", str(setting.config)]
    assert not server.environ().keys() & request.keys()


def test_a_killed_server_is_started_again(setting):
    application = setting.application()
    assert call(application, START)[0] == 200
    os.kill(setting.servers[0], signal.SIGKILL)
    wait_for(lambda: not psutil.pid_exists(setting.servers[0]), message="no zombie is left")
    assert call(application, STATUS) == (200, "stopped\n")
    status, text = call(application, START)
    assert (status, len(setting.servers)) == (200, 2)

    # Until it is reloaded, an edit of the file changes nothing about the server.
    setting.configure(user_port=free_port())
    assert call(application, START) == (200, text)
    setting.config.write_text("nonsense")
    assert call(application, START) == (200, text)


@pytest.mark.parametrize("access", [{"token": "secret"}, {"trusted_networks": "192.0.2.1"}])
def test_a_server_that_was_started_by_hand_is_found(setting, make_server, access):
    user, admin = free_range(2)
    server = make_server(server={"user_port": user, "admin_port": admin, **access})
    application = make_application(server.config, setting.log)
    answer = call(validator(application), START, REMOTE_ADDR="192.0.2.1", **BEARER)
    assert answer == (200, f"{user}\n{admin}\n")
    assert not setting.log.exists()


def test_a_frozen_server_is_not_doubled(setting, monkeypatch):
    application = setting.application()
    assert call(application, START)[0] == 200
    os.kill(setting.servers[0], signal.SIGSTOP)
    monkeypatch.setattr(control, "_TIME_TO_ANSWER", 0.1)
    status, text = call(application, START)
    assert (status, len(setting.servers)) == (503, 1) and text.endswith("gives no answer\n")


def test_all_who_wait_for_a_failed_start_get_its_cause(setting):
    application, port = setting.application(), free_port()
    with socket.create_server(("127.0.0.1", port)), ThreadPoolExecutor(20) as pool:
        setting.configure(user_port=port)
        answers = set(pool.map(lambda _: call(application, START), range(20)))
    cause = f"can't listen on the user port, 127.0.0.1:{port}: the port is already in use\n"
    assert answers == {(503, cause)}
    assert setting.log.read_text().count(cause) < 5
    assert call(application, START)[1].startswith(f"{port}\n")


def test_a_bad_config_is_the_cause_and_opens_no_door(setting):
    setting.configure(token="secret")
    application = setting.application()
    setting.configure(token="secret", user_prot=1)
    assert call(application, START)[0] == 401
    status, text = call(application, START, **BEARER)
    assert status == 503 and text.endswith("did you mean 'user_port'?\n")
    assert call(setting.application(), START, REMOTE_ADDR="192.0.2.1")[0] == 403


def test_a_start_that_takes_too_long_is_ended(setting, monkeypatch):
    monkeypatch.setattr(control, "_TIME_TO_START", 0)
    assert call(setting.application(), START) == (503, "the server was not ready after 0 s\n")


def test_a_state_folder_that_others_can_write_to_is_refused(setting):
    (folder := setting.folder / f"mhs-{os.getuid()}").mkdir()
    folder.chmod(0o777)
    status, text = call(setting.application(), START)
    assert status == 503 and "only this user can write" in text


@pytest.mark.parametrize(
    ("target", "changes", "status"),
    [
        ("/?command=start", {}, 404),
        ("/other?command=start", {"SCRIPT_NAME": "/mhs"}, 404),
        (STATUS, {"SCRIPT_NAME": "/mhs"}, 200),
        ("?command=status", {"SCRIPT_NAME": "/startMHS"}, 200),
        ("/startMHS", {}, 400),
        ("/startMHS?command=stop", {}, 400),
        ("/startMHS?command=start%3Bid", {}, 400),
        ("/startMHS?command=%ff\xff", {}, 400),
        (f"{START}&command=status", {}, 400),
        (START, {"REQUEST_METHOD": "POST"}, 405),
        (START, {"REQUEST_METHOD": "HEAD"}, 405),
    ],
)
def test_only_the_one_call_starts_anything(setting, target, changes, status):
    assert call(setting.application(), target, **changes)[0] == status
    assert not setting.log.exists()


_TOKEN, _TRUSTED = {"token": "secret"}, {"trusted_networks": "192.0.2.0/24"}
_BROWSER = {"HTTP_USER_AGENT": "Mozilla/5.0", "HTTP_ACCEPT_LANGUAGE": "en"}


@pytest.mark.parametrize(
    ("access", "changes", "status"),
    [
        ({}, {"REMOTE_ADDR": "::ffff:127.0.0.2", "HTTP_HOST": "[::1]:80"}, 200),
        ({}, {"REMOTE_ADDR": "192.0.2.1"}, 403),
        ({}, {"REMOTE_ADDR": ""}, 403),
        ({}, {"HTTP_X_FORWARDED_FOR": "192.0.2.1"}, 403),
        ({}, {"REMOTE_ADDR": "192.0.2.1", "HTTP_AUTHORIZATION": "Bearer "}, 403),
        (_TOKEN, {}, 401),
        (_TOKEN, {"HTTP_AUTHORIZATION": "Bearer s\xe9cret"}, 401),
        (_TOKEN, {"REMOTE_ADDR": "", "HTTP_HOST": "mhs.test", **BEARER}, 200),
        (_TRUSTED, {}, 403),
        ({}, {"HTTP_VIA": "1.1 proxy"}, 403),
        ({"trusted_networks": "127.0.0.0/8"}, {"HTTP_X_FORWARDED_FOR": "192.0.2.1"}, 401),
        (_TRUSTED, {"HTTP_X_FORWARDED_FOR": "192.0.2.1"}, 403),
        (_TRUSTED, {"REMOTE_ADDR": "192.0.2.1", "HTTP_HOST": "mhs.test"}, 200),
        (_TRUSTED | _TOKEN, {"REMOTE_ADDR": "192.0.2.1"}, 200),
        (_TRUSTED | _TOKEN, {"REMOTE_ADDR": "192.0.3.1"}, 401),
        (_TRUSTED, {"REMOTE_ADDR": "192.0.2.1", **_BROWSER}, 403),
        ({}, {"HTTP_SEC_FETCH_SITE": "none", **_BROWSER}, 200),
        ({}, {"HTTP_SEC_FETCH_SITE": "cross-site"}, 403),
        ({}, {"HTTP_SEC_FETCH_SITE": "same-site"}, 403),
        ({}, {"HTTP_ORIGIN": "null"}, 403),
        ({}, {"HTTP_REFERER": "http://page.test/"}, 403),
        ({}, {"HTTP_HOST": "localhost.page.test"}, 403),
        ({}, {"HTTP_HOST": "[junk"}, 403),
    ],
)
def test_who_may_call(setting, access, changes, status):
    setting.configure(**access)
    assert call(setting.application(), STATUS if status == 200 else START, **changes)[0] == status
    assert not setting.log.exists()


@linux_only
def test_the_launcher_goes_by_the_real_peer_and_survives_bad_callers(setting):
    setting.configure(token="secret", trusted_networks="127.0.0.2")
    launcher, port = setting.launcher()
    [listener] = psutil.Process(launcher.pid).net_connections()
    assert listener.laddr.ip == "127.0.0.1"
    with socket.create_connection(listener.laddr), socket.create_connection(listener.laddr) as bad:
        bad.sendall(b"auth: secret\xff\r\n\r\n")
        assert bad.recv(100)
        assert get(port, f"{STATUS}&token=secret")[0] == 401
    assert get(port, STATUS, source="127.0.0.2") == (200, "stopped\n")
    assert get(port, STATUS, {"Authorization": "Bearer secret"}) == (200, "stopped\n")
    log = (setting.folder / "web0.log").read_text()
    assert "secret" not in log and "Traceback" not in log


def test_the_command_says_why_it_cannot_run(setting, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert main(["-c", str(setting.config), "--port", port]) == 1
        assert main(["-c", str(setting.folder / "absent"), "--port", port]) == 2
    in_use, absent = capsys.readouterr().err.splitlines()
    assert in_use == f"mhs-launcher: can't listen on 127.0.0.1:{port}: Address already in use"
    assert absent.endswith("absent: No such file or directory")
