"""The command keeps its arguments, files, signals, terminal and status."""

import os
import pty
import select
import signal
import subprocess
import termios

import psutil
import pytest

from tests.run.conftest import python
from tests.support import gone, require, wait_for

ISOLATED = "--allow", "a.test"
# It shows each signal, and ends on SIGUSR2.
LISTENER = """
import os, signal
numbers = signal.SIGINT, signal.SIGTERM, signal.SIGWINCH, signal.SIGUSR1, signal.SIGUSR2
signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
print("ready", os.getpid(), flush=True)
while (number := signal.sigwait(numbers)) != signal.SIGUSR2:
    size = os.get_terminal_size().columns if os.isatty(1) else ""
    print(f"got {number.name}{size}", flush=True)
"""


def test_arguments_files_and_status_pass(run, namespaces):
    reader, writer = os.pipe()
    script = f'cat; printf "%s," "$@"; id -u; echo own >/dev/fd/{writer}; yes | head -1; exit 7'
    words = "sh", "-c", script, "sh", "--cookies", "http://a.test/", "--", "--re", "\udcff"
    done = run(*ISOLATED, "--", *words, status=7, input=b"in,", pass_fds=[writer])
    os.close(writer)
    with open(reader) as pipe:
        assert pipe.read() == "own\n"
    assert done.stdout == b"in,--cookies,http://a.test/,--,--re,\xff,%d\ny\n" % os.getuid()
    assert done.stderr == "mhs run: 0 requests fetched, 0 refused\n"


def test_it_ends_by_the_commands_signal(run):
    run("sh", "-c", "kill -TERM $$", status=-signal.SIGTERM)


def test_what_the_command_leaves_running_goes_on(run):
    pid = int(run("sh", "-c", "sleep 60 >/dev/null 2>&1 & echo $!").stdout)
    assert not gone(pid)
    os.kill(pid, signal.SIGKILL)


def test_a_command_that_cannot_run(run):
    assert "no-such: command not found" in run("--", "no-such", status=127).stderr
    assert "Permission denied" in run("--", run.folder, status=126).stderr


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["--"], "name a command"),
        (["--allow", "", "true"], "expected a host"),
        (["--allow", "https://a.test/", "true"], "with no port"),
        (["--replay", "", "true"], "expected a file's name"),
        (["--replay", "none.warc", "true"], "no such file"),
        (["--server", "127.0.0.1:1", "--record", "a", "true"], "don't go with --server"),
    ],
)
def test_bad_usage(run, words, complaint):
    assert complaint in run(*words, status=2).stderr


def test_each_signal_arrives_once(run):
    process = run.start(*python(LISTENER), start_new_session=True)
    process.stdout.readline()
    for send in (os.kill, os.killpg):
        for number in (signal.SIGINT, signal.SIGTERM):
            send(process.pid, number)
            assert process.stdout.readline() == f"got {number.name}\n"
            process.send_signal(signal.SIGUSR1)  # a second one would come before this
            assert process.stdout.readline() == "got SIGUSR1\n"
    process.send_signal(signal.SIGUSR2)
    assert (process.communicate()[0], process.returncode) == ("", 0)


def test_job_control_on_a_terminal(run, namespaces):
    master, slave = pty.openpty()
    command = run.command(*ISOLATED, *python(LISTENER))
    shell = [require("setsid"), "--ctty", require("bash"), "--norc", "-is", *command]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
    bash = psutil.Popen(shell, env=run.env, cwd=run.folder, **streams)
    run.started.append(bash)
    screen = bytearray()

    def shows(text):
        while select.select([master], [], [], 0)[0]:
            screen.extend(os.read(master, 4096))
        return text in screen

    def type_and_see(keys, text):
        os.write(master, keys)
        wait_for(lambda: shows(text), message=screen.decode)

    try:
        type_and_see(b'"$@"\n', b"ready")
        [process] = bash.children()
        listener = next(each for each in process.children(True) if each.cmdline()[2] == LISTENER)
        type_and_see(b"\x03", b"got SIGINT")
        subprocess.run(["stty", "cols", "77"], stdin=slave, check=True)
        type_and_see(b"", b"got SIGWINCH77")
        for stop in (termios.tcgetattr(slave)[6][termios.VSUSP], b""):
            if not stop:
                listener.suspend()  # alone, as some editors do to themselves
            os.write(master, stop)
            wait_for(lambda: process.status() == listener.status() == psutil.STATUS_STOPPED)
            wait_for(lambda: os.tcgetpgrp(master) == bash.pid)
            # The listener's parent passes the stop on, which must not come after `fg`.
            wait_for(lambda: listener.parent().status() == psutil.STATUS_SLEEPING)
            os.write(master, b"fg\n")
            wait_for(lambda: psutil.STATUS_STOPPED not in (process.status(), listener.status()))
        process.send_signal(signal.SIGUSR2)
        type_and_see(b"", b"0 refused")
        type_and_see(b"echo status=$?\n", b"status=0")
        assert screen.count(b"got SIGINT") == 1
    finally:
        os.close(master)
        os.close(slave)


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_nothing_is_left_after_a_kill(run, namespaces, kill):
    script = f"({require('setsid')} sleep 60 &); sleep 60 & echo ready; wait"
    process = run.start(*ISOLATED, "--", "sh", "-c", script, start_new_session=True)
    process.stdout.readline()
    family = process.children(recursive=True)
    assert len(family) == 5
    assert [path.name for path in run.temp.rglob("*.key")] == []
    kill(process.pid, signal.SIGKILL)
    wait_for(lambda: all(gone(each.pid) for each in family))
    assert list(run.temp.iterdir()) == []
