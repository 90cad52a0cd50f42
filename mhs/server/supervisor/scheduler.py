"""The scheduler: keeps the right instances running, through start-up, reloads and shutdown.

Whatever happens, `_adjust` compares what runs with what should, and acts on the difference.

A config comes into force in two steps, at start-up and on SIGHUP alike. First it is the candidate:
its ports are bound and its instances forked. Once they are all ready it becomes current, and the
instances of the previous one leave after their last clients. If it fails before that, nothing
has changed.
"""

import logging
import os
import signal
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from mhs.config import Config
from mhs.config.file import load_config
from mhs.errors import Error, ServerError
from mhs.net.access import TokenHolder, address_of
from mhs.net.descriptors import raise_descriptor_limit
from mhs.net.loop import Loop, Timer
from mhs.server import messages
from mhs.server.plugins import prepare_plugins
from mhs.server.supervisor import policy
from mhs.server.supervisor.child import HANDOUT_GRACE, Child, Generation
from mhs.server.supervisor.notify import feed_watchdog, notify
from mhs.server.supervisor.pool import Pool
from mhs.server.supervisor.ports import FixedPorts
from mhs.server.supervisor.query_port import QueryPort, QueryReply
from mhs.server.supervisor.spawn import SIGNALS, preload
from mhs.server.supervisor.status import Status, admin_report
from mhs.server.supervisor.tables import usage_tables
from mhs.server.views import status_for
from mhs.text import one_line
from mhs.warc.recording_file import RecordingFile, open_recording

log = logging.getLogger("mhs")

_CALM = 10.0  # an instance that lived this long ends a run of crashes
_TIME_TO_EXIT = 1.0


def _recording(config: Config) -> RecordingFile | None:
    return open_recording(config.engine.record) if config.engine.record else None


class Scheduler:
    def __init__(self, config: Config) -> None:
        """Binds the ports. Raises ConfigError or ServerError."""
        plugins = prepare_plugins(config)
        raise_descriptor_limit()
        preload()
        self._current = Generation(config, plugins, FixedPorts(config, plugins), _recording(config))
        self._candidate: Generation | None = self._current
        self._loop = Loop(config.engine.selector)
        self._pool = Pool(self._loop, lambda: self._current, self._adjust_soon, self._lost)
        self._query_ports: list[QueryPort] = []
        self._queue: deque[Callable[[str], None]] = deque(maxlen=4096)  # wait for a port
        self._adjusting = False
        self._review: Timer | None = None
        self._next_beat: Timer | None = None
        self._crashes = 0
        self._hold_until = 0.0
        self._reload_wanted = False
        self._stopping = False
        self._failure = ""

    def run(self) -> None:
        """Serve until told to stop. Raises ServerError if the first instances fail."""
        self._loop.on_signals(SIGNALS, self._signalled)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)  # the mask is inherited
        self._adjust_soon()
        feed_watchdog(self._loop)
        try:
            self._loop.run()
        finally:
            for child in self._pool.children:
                os.kill(child.pid, signal.SIGKILL)
                os.waitpid(child.pid, 0)
                child.sock.close()
            self._current.ports.close()
            self._loop.close()
        if self._failure:
            raise ServerError(self._failure)
        log.info("stopped")

    def _signalled(self, number: int) -> None:
        if number == signal.SIGCHLD:
            self._pool.reap()
        elif number == signal.SIGHUP:
            self._reload_wanted = True
            self._pool.reopen_access_log(spared=self._candidate)  # even if the reload fails
        elif self._stopping:
            log.info("%s again: stopping at once", signal.Signals(number).name)
            self._loop.stop()
        else:
            self._stop(signal.Signals(number).name)
        self._adjust_soon()

    def _beat(self) -> None:
        self._pool.beat()
        self._adjust_soon()
        self._plan_beat()

    def _plan_beat(self) -> None:
        if self._next_beat:
            self._next_beat.cancel()
        heartbeat = self._current.config.scheduler.heartbeat
        self._next_beat = self._loop.call_later(heartbeat, self._beat)

    def _adjust_soon(self) -> None:
        if not self._adjusting:
            self._adjusting = True
            self._loop.call_soon(self._adjust)

    def _adjust(self) -> None:
        self._adjusting = False
        if self._stopping:
            if not self._pool.children:
                self._loop.stop()
            return
        if self._reload_wanted and not self._candidate:
            self._reload()
        if self._candidate:
            self._advance(self._candidate)
        if self._query_ports:
            self._scale()
            self._hand_out()
            self._plan_review()

    def _members(self, generation: Generation, ready: bool) -> list[Child]:
        return [
            child
            for child in self._pool.children
            if child.generation is generation
            and child.ready == ready
            and not (child.leaving or child.link.closed or child.cause)
        ]

    def _reload(self) -> None:
        self._reload_wanted = False
        notify(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
        path = self._current.config.path
        try:
            # A pipe would now block, or read as empty, which means the defaults and no token.
            if os.path.exists(path) and not os.path.isfile(path):
                raise ServerError(f"{path} is not a regular file, so it can't be read again")
            config = load_config(path or None)
            plugins = prepare_plugins(config)
            recording = _recording(config)
            ports = FixedPorts(config, plugins, self._current.ports)
        except Error as error:
            self._keep_config(str(error))
        else:
            self._candidate = Generation(config, plugins, ports, recording)

    def _keep_config(self, cause: str) -> None:
        log.error("reload failed, keeping the old config: %s", one_line(cause))
        notify("READY=1")

    def _advance(self, candidate: Generation) -> None:
        wanted = candidate.config.scheduler.instance_min
        started = sum(child.generation is candidate for child in self._pool.children)
        try:
            for _ in range(wanted - started):
                self._pool.fork(candidate, f"instance_min is {wanted}")
        except OSError as error:
            self._abandon(candidate, f"can't start an instance: {error.strerror}")
        else:
            if len(self._members(candidate, ready=True)) >= wanted:
                self._promote(candidate)

    def _abandon(self, candidate: Generation, cause: str) -> None:
        self._candidate = None
        if candidate is self._current:
            self._failure = cause
            self._stopping = True
            self._loop.stop()
        else:
            candidate.ports.close(keep=self._current.ports)
            self._keep_config(cause)

    def _promote(self, candidate: Generation) -> None:
        previous, self._current, self._candidate = self._current, candidate, None
        self._close_query_ports()
        previous.ports.close(keep=candidate.ports)
        server, sockets = candidate.config.server, candidate.ports.sockets
        self._query_ports = [
            QueryPort(self._loop, sockets["user"], server, self._ask_port, open_to_loopback=True),
            # Without an operator's token, nobody else could ask for the report.
            QueryPort(self._loop, sockets["admin"], server, self._ask_report, not server.token),
        ]
        for child in self._pool.children:
            if child.generation is not candidate:
                child.link.send(messages.StopSharing())
        self._pool.announce_ports(candidate)
        self._pool.announce_host_limits()
        self._pool.announce_clients()
        self._pool.reopen_access_log()
        self._plan_beat()
        self._pool.census.events["reloads"] += previous is not candidate
        self._hold_until = self._crashes = 0
        ports = " ".join(f"{name}_port={port}" for name, port in candidate.ports.numbers.items())
        event = "ready" if previous is candidate else "reloaded"
        log.info("%s: host=%s %s pid=%d", event, server.host, ports, os.getpid())
        notify("READY=1")

    def _close_query_ports(self) -> None:
        while self._query_ports:
            self._query_ports.pop().stop()

    def _scale(self) -> None:
        current, now = self._current, self._loop.now
        settings, most = current.config.scheduler, current.config.limits.max_connections
        if 0 < (room := len(current.config.server.instance_ports)) < settings.instance_max:
            settings = replace(settings, instance_max=room)
        if current.config.needs_one_instance:
            settings = replace(settings, instance_max=1)
        for child in self._pool.children:
            if child.leaving or child.generation in (current, self._candidate):
                continue
            if not child.load(now).expected or self._pool.has_port(current, child.port):
                self._pool.retire(child, "its config is not the current one")
        serving = self._members(current, ready=True)
        loads = [child.load(now) for child in serving]
        reason = policy.fork_reason(loads, len(self._members(current, ready=False)), settings, most)
        if reason and now >= self._hold_until:
            try:
                self._pool.fork(current, reason)
            except OSError as error:
                log.error("can't start an instance: %s", error.strerror)
                self._crashes += 1
                self._hold_until = now + policy.restart_delay(self._crashes + 1)
            self._adjust_soon()
        elif (index := policy.to_retire(loads, settings, most)) is not None:
            self._pool.retire(serving[index], f"no client for {settings.retire_after:g} s")
            self._adjust_soon()

    def _plan_review(self) -> None:
        """Wake when the mere passing of time may call for a fork or a retirement."""
        now, retire_after = self._loop.now, self._current.config.scheduler.retire_after
        times = [self._hold_until]
        for child in self._pool.children:
            times.append(child.used_at + retire_after)
            if child.load(now).expected:
                times.append(now + HANDOUT_GRACE / 4)
        if self._review:
            self._review.cancel()
        coming = [when for when in times if when > now]
        self._review = self._loop.call_at(min(coming), self._adjust_soon) if coming else None

    def _lost(self, child: Child, cause: str) -> None:
        if child.generation is self._candidate:
            self._abandon(child.generation, f"an instance failed to start: {cause}")
            return
        delay = 0.0
        if child.generation is self._current and not self._stopping:
            self._crashes = 1 if self._loop.now - child.born_at > _CALM else self._crashes + 1
            delay = policy.restart_delay(self._crashes)
            self._hold_until = self._loop.now + delay
        waiting = f"; waiting {delay:g} s before the next start" if delay else ""
        log.warning("lost instance %d (pid %d): %s%s", child.port, child.pid, cause, waiting)

    def _ask_port(self, peer: str, reply: Callable[[str], None]) -> None:
        if all(plugin.port is not None for plugin in self._current.plugins):
            reply("the line frontend is not switched on\n-Error-\n")
        else:
            self._queue.append(reply)
            self._adjust_soon()

    def _hand_out(self) -> None:
        serving, now = self._members(self._current, ready=True), self._loop.now
        most = self._current.config.limits.max_connections
        while serving and self._queue:
            child = serving[policy.least_busy([child.load(now) for child in serving], most)]
            self._queue.popleft()(f"{child.hand_out(now)}\n")

    def _ask_report(self, peer: str, reply: QueryReply) -> None:
        self._pool.census.ask(
            lambda status: reply(admin_report(status, peer), partial(self._tables, status, peer))
        )

    def _tables(self, status: Status, peer: str, holder: TokenHolder | None) -> str:
        seen = status_for(holder, status)
        if not (holder or self._current.config.server.token) and address_of(peer).is_loopback:
            seen["named_clients"] = status["named_clients"]  # or else nobody could see them all
        return usage_tables(seen)

    def _stop(self, cause: str) -> None:
        seconds = self._current.config.server.drain_timeout
        log.info("%s: draining for up to %g s", cause, seconds)
        notify("STOPPING=1")
        self._stopping = True
        self._close_query_ports()
        for generation in filter(None, (self._current, self._candidate)):
            generation.ports.close()
        self._candidate = None
        for child in self._pool.children:
            child.leave()
            child.link.send(messages.Drain(seconds))
        self._loop.call_later(seconds + _TIME_TO_EXIT, self._loop.stop)
