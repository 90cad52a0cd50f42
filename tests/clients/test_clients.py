"""The Java, Perl and Prolog clients, each against a real server."""

import base64
import json
import socket
import subprocess
import threading
from pathlib import Path

import pytest

from mhs.version import VERSION
from tests.support import ROOT, content, free_port, require

HERE = Path(__file__).parent
CLIENTS = ROOT / "clients"


def java(folder):
    sources = [*CLIENTS.glob("java/**/*.java"), HERE / "Tour.java"]
    quick = "-XX:TieredStopAtLevel=1"
    javac = [require("javac"), f"-J{quick}", "--release", "11", "-Xlint:all,-options", "-Werror"]
    subprocess.run([*javac, "-d", folder, *sources], check=True)
    return {
        name.lower(): [require("java"), quick, "-cp", folder, name] for name in ("Race", "Tour")
    }


def perl(_):
    return {
        "race": [require("perl"), CLIENTS / "perl/race.pl"],
        "tour": [require("perl"), "-I", CLIENTS / "perl", HERE / "tour.pl"],
    }


def prolog(_):
    return {
        "race": [require("swipl"), CLIENTS / "prolog/race.pl"],
        "tour": [require("swipl"), HERE / "tour.prolog"],
    }


@pytest.fixture(scope="module", params=[java, perl, prolog])
def run(request, tmp_path_factory):
    """Runs one language's program. Gives the exit status, stdout and stderr."""
    commands = request.param(tmp_path_factory.mktemp("build"))

    def run(program, *arguments):
        command = [*commands[program], *map(str, arguments)]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
        return done.returncode, done.stdout.decode(), done.stderr.decode()

    return run


@pytest.fixture(scope="module")
def guarded(make_module_server):
    return make_module_server(server={"token": "sesame"})


@pytest.fixture
def distant_user_port(guarded):
    """Stands in for the user port as other machines see it: it wants the token too."""

    def answer():
        with listener.accept()[0] as sock, sock.makefile("rb") as lines:
            if lines.readline().replace(b":", b"") == b"auth sesame\n":
                sock.sendall(b"%d\n" % guarded.instance_port())

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        thread = threading.Thread(target=answer)
        thread.start()
        yield listener.getsockname()[1]
        thread.join()


@pytest.mark.slow
def test_every_command(run, distant_user_port, origin):
    body = content(50_000) + b"\n-Ok-\n\xe2\n-Error-\xff"
    page = origin.page("/page/*", "Grüße\r\n-Ok-\n\nend") + "é"
    binary = origin.page("/binary", body)
    missing, echo = origin.url("/status/404"), origin.url("/echo")
    secret = origin.url("/basic/ada/two%20words")

    status, output, errors = run("tour", distant_user_port, origin.url(""))

    assert (status, errors) == (0, "")
    seen = dict(item.split("=", 1) for item in output.split("\0")[:-1])
    posted = json.loads(seen.pop("echo"))
    assert posted["method"] == "POST"
    assert posted["body"] == "name=Zo%C3%AB+%26+co&empty=&language=C%2B%2B"
    assert VERSION in seen.pop("version")
    assert base64.b64decode(seen.pop("raw")) == body
    for name, cause in [("show_error", "404"), ("raw_error", "404"), ("get_error", "seconds")]:
        reason = seen.pop(name)
        assert reason.startswith("server: ") and cause in reason
    assert seen == {
        "nothing": "none",
        "impatient": "none",
        "winner": page,
        "success": page,
        "counts": "6 4 1",
        "poud": "-1 0",
        "size": f"-1 {len(body)}",
        "rate": "0 constant",
        "stack": f"{page} {binary} {missing} {secret} {echo}",
        "expected": f"{page} {binary} {secret} {echo}",
        "shortinfo": "Error 404",
        "status": "received",
        "info": "received",
        "show": "Grüße\r\n -Ok-\n\nend\n",
        "secret": "welcome\n",
        "two_lines": "client",
        "open_end": "client",
        "help": "true",
    }


def test_the_example_prints_the_winner_of_three_mirrors(run, server, origin):
    mirrors = [origin.url("/stall"), origin.url("/status/404"), origin.url("/bytes/1234")]
    outcome = run("race", server.host, server.user_port, *mirrors)
    assert outcome == (0, f"{mirrors[2]} won with 1234 bytes\n", "")


def test_the_example_fails_when_every_mirror_does(run, server, origin):
    mirrors = [origin.url("/truncated/100"), origin.url("/status/404"), "nonsense"]
    outcome = run("race", server.host, server.user_port, *mirrors)
    assert outcome == (1, "", "no mirror has the page\n")


def test_a_missing_token_is_reported(run, guarded, origin):
    status, _, errors = run("race", guarded.host, guarded.user_port, origin.url())
    assert status == 1
    assert "token" in errors.lower()


def test_no_server_says_how_to_start_one(run, origin):
    status, _, errors = run("race", "127.0.0.1", free_port(), origin.url())
    assert status == 1
    assert "start one with mhs-server" in errors
