"""One browser process: starting and ending it, passing on its events, and bounding its memory.

Requests are intercepted on the browser's own session. A tab's session would miss those of shared
workers.
"""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import psutil

from mhs.errors import ConfigError
from mhs.render.devtools import LARGEST_MESSAGE, BrowserGone, CommandFailed, DevTools, Message
from mhs.render.program import browser_flags

MOST_MEMORY = 1 << 30  # bytes, for each of the browser's processes. A tab has one of its own.
_WATCH_EVERY = 0.2  # seconds
_LONGEST_START = 60
_LONGEST_SILENCE = 30
_LONGEST_SOCKET_FOLDER = 50  # characters. The browser makes a Unix socket in its TMPDIR.
# The browser wants its pipe as the descriptors 3 and 4. If mhs is killed, the pipe closes, the
# browser ends, and the shell deletes the profile and ends whatever is left of its process group.
_SCRIPT = '"$@" 3<&0 4>&0 </dev/null; rm -rf "$0" || { sleep 1; rm -rf "$0"; }; kill -9 0'


class TabListener(Protocol):
    frames: set[str]

    def on_request(self, paused: Message) -> None: ...

    def on_event(self, name: str, parameters: Message) -> None: ...


class Browser:
    devtools: DevTools

    def __init__(self) -> None:
        self.tabs: dict[str, TabListener] = {}  # by browser context, of which each has its own
        self.sessions: dict[str, TabListener] = {}
        self.pages_begun = 0
        self.memory_kills = 0
        self._tasks: set[asyncio.Task[None]] = set()
        self._process: subprocess.Popen[bytes] | None = None
        self._pids: list[int] = []
        self._profile = tempfile.mkdtemp(prefix="mhs-browser-")

    @property
    def is_gone(self) -> bool:
        return self.devtools.reading.done()

    async def start(self, program: str, loads_everything: bool) -> None:
        """Raises ConfigError."""
        try:
            ours = self._spawn(program, loads_everything)
            streams = await asyncio.open_unix_connection(sock=ours, limit=LARGEST_MESSAGE)
            self.devtools = DevTools(*streams, self._on_event)
            intercepting = self.devtools.call("Fetch.enable", patterns=[{"urlPattern": "*"}])
            await asyncio.wait_for(intercepting, _LONGEST_START)
        except (BrowserGone, CommandFailed, asyncio.TimeoutError, OSError) as error:
            reason = self._last_words() or str(error) or "it doesn't answer as Chromium does"
            self.close()
            raise ConfigError(f"can't start the browser {program}: {reason}") from None
        except BaseException:
            self.close()
            raise
        self._in_background(self._keep_asking())
        self._in_background(self._watch_memory())

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        if hasattr(self, "devtools"):
            self.devtools.close()
        if process := self._process:
            self._process = None
            with suppress(ProcessLookupError, PermissionError):  # macOS, for a group of zombies
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            self._log.close()
        for _ in range(2):  # a dying process may add a last file
            shutil.rmtree(self._profile, ignore_errors=True)

    def _spawn(self, program: str, loads_everything: bool) -> socket.socket:
        profile = self._profile
        folders = {"XDG_CONFIG_HOME": profile, "XDG_CACHE_HOME": profile}
        if len(profile) <= _LONGEST_SOCKET_FOLDER:
            folders["TMPDIR"] = profile
        self._log = Path(profile, "stderr").open("w+b")  # noqa: SIM115
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self._process = subprocess.Popen(
                [
                    "/bin/sh",
                    "-c",
                    _SCRIPT,
                    profile,
                    program,
                    *browser_flags(profile, loads_everything),
                ],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=self._log,
                env=os.environ | folders,
                start_new_session=True,
            )
            return ours.dup()

    def _last_words(self) -> str:
        if not self._process:
            return ""
        self._log.seek(0)
        lines = self._log.read(1 << 16).decode(errors="replace").strip().splitlines()
        telling = [line for line in lines if "FATAL" in line or "sandbox" in line]
        return (telling[0] if telling else lines[-1])[:500] if lines else ""

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _on_event(self, name: str, parameters: Message, session: str) -> None:
        if name == "Fetch.requestPaused":
            frame = parameters.get("frameId", "")
            if tab := next((tab for tab in self.tabs.values() if frame in tab.frames), None):
                tab.on_request(parameters)
            else:
                self._in_background(self._on_request_of_other_target(frame, parameters))
        elif tab := self.sessions.get(session):
            tab.on_event(name, parameters)

    async def _on_request_of_other_target(self, target: str, paused: Message) -> None:
        """A worker's request is its page's. One of a pop-up or of the browser itself is refused."""
        info: Message = {}
        with suppress(BrowserGone, CommandFailed):
            info = (await self.devtools.call("Target.getTargetInfo", targetId=target))["targetInfo"]
        tab = self.tabs.get(info.get("browserContextId", ""))
        if tab and info["type"] in ("iframe", "worker", "shared_worker"):
            tab.on_request(paused)
            return
        self.refuse(paused)

    def refuse(self, paused: Message, reason: str = "Aborted") -> None:
        self.devtools.send("Fetch.failRequest", requestId=paused["requestId"], errorReason=reason)

    async def _keep_asking(self) -> None:
        """For its processes, which also shows when it has stopped answering."""
        with suppress(BrowserGone, CommandFailed, asyncio.TimeoutError):
            while True:
                asking = self.devtools.call("SystemInfo.getProcessInfo")
                answer = await asyncio.wait_for(asking, _LONGEST_SILENCE)
                self._pids = [each["id"] for each in answer["processInfo"]]
                await asyncio.sleep(2 * _WATCH_EVERY)
        self.close()

    async def _watch_memory(self) -> None:
        """Kill a process that takes too much.

        A limit on the JavaScript heap would cover neither buffers nor the DOM, and the kernel's
        limit on address space can't be used, since V8 reserves a terabyte.
        """
        while self._process:
            for pid in self._pids:
                self._bound_memory(pid, self._process.pid)
            await asyncio.sleep(_WATCH_EVERY)

    def _bound_memory(self, pid: int, group: int) -> None:
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            # The number may have passed to a stranger, or be one of a container's own.
            if process.memory_info().rss > MOST_MEMORY and os.getsid(pid) == group:
                self.memory_kills += 1
                process.kill()
