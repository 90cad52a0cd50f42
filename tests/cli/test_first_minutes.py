"""What a newcomer meets: the help, a mistyped word, completion, and a missing extra."""

import os
import subprocess
import sys
from contextlib import suppress
from functools import partial

import pytest

from mhs import extras
from tests.bulk.conftest import run_here
from tests.support import require, wait_for


def test_the_help_has_examples_and_names_the_server():
    status, text, _ = run_here("--help")
    assert (status, text.count("\n  mhs "), "`mhs-server`" in text) == (0, 3, True)
    assert run_here() == (2, "", text)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("fecth", "mhs: unknown command 'fecth'; did you mean 'fetch'?"),
        ("crawl U --outptu o", "mhs crawl: unknown option --outptu; did you mean '--output'?"),
        ("get U --timeuot=3", "mhs get: unknown option --timeuot; did you mean '--timeout'?"),
        ("fetch U -o o --format wrac", "mhs fetch: unknown --format 'wrac'; did you mean 'warc'?"),
        (
            "completion sh1234",
            "mhs completion: unknown shell 'sh1234'; choose from bash, zsh, fish",
        ),
        ("crawl U", "mhs crawl: the following arguments are required: -o/--output"),
    ],
)
def test_a_mistake_gets_two_lines(line, complaint):
    status, _, said = run_here(*line.split())
    assert (status, said.splitlines()[0], len(said.splitlines())) == (2, complaint, 2)


@pytest.fixture
def home(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", require("mhs").removesuffix("mhs"), prepend=":")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TERM", "dumb")


@pytest.mark.parametrize(
    ("shell", "flag", "prelude"),
    [("bash", "--norc", ":"), ("zsh", "-f", "autoload compinit; compinit -uD")],
)
def test_the_tab_key_completes_commands_and_flags(home, shell, flag, prelude):
    near, far = os.openpty()
    os.set_blocking(near, False)
    screen = bytearray()

    def shows(text):
        with suppress(BlockingIOError):
            screen.extend(os.read(near, 4096))
        return text in screen

    ends = {"stdin": far, "stdout": far, "stderr": far, "start_new_session": True}
    with subprocess.Popen([require(shell), flag, "-i"], **ends) as process:
        try:
            os.write(near, f'{prelude}; eval "$(mhs completion {shell})"; PS1=$((6*7)):\n'.encode())
            wait_for(lambda: shows(b"42:"))
            for keys, rest in (b"mhs cra\t", b"wl "), (b"--ref\t", b"resh"):
                os.write(near, keys)
                wait_for(partial(shows, rest), message=lambda: bytes(screen))
        finally:
            process.kill()
            os.close(near)
            os.close(far)


def test_fish_completes_values(home):
    script = "mhs completion fish | source; complete -C 'mhs fetch --format web'"
    assert subprocess.check_output([require("fish"), "-c", script]).startswith(b"webdataset")


def test_the_hint_for_an_extra_fits_the_installer(monkeypatch, tmp_path):
    home = tmp_path / "multihttpserver"
    home.mkdir()
    monkeypatch.setattr(sys, "prefix", str(home))
    monkeypatch.setattr(sys, "executable", "/my env/python")
    monkeypatch.setattr(extras, "find_spec", lambda name: True)
    assert extras.install_command("a>=2") == """'/my env/python' -m pip install "a>=2\""""
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    assert extras.install_command("a") == "uv pip install --python '/my env/python' a"
    (home / "pipx_metadata.json").touch()
    assert extras.install_command("a") == "pipx inject multihttpserver a"
