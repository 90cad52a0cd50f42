"""One run from its start to its end."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from mhs.config import Config
from mhs.net.loop import READ, Loop
from mhs.run import variables
from mhs.run.command import KeptCommand
from mhs.run.signals import SignalRelay

if TYPE_CHECKING:
    from mhs.run.server import ServersProxy


class RunOutcome(NamedTuple):
    status: int  # or minus the signal that has ended the command
    lines: list[str]  # for the user


def run_behind_proxy(
    words: Sequence[str], config: Config, isolate: bool, server: "ServersProxy | None"
) -> RunOutcome:
    """With a `server`, a proxy of its own is needed only to write a log."""
    with closing(KeptCommand(words, isolate)) as command, closing(Loop()) as loop:
        trusted = variables.users_certificates(config.engine)
        if server and server.certificate:
            trusted = server.certificate + trusted
        if server and not config.server.access_log:
            changes = variables.proxy_variables(server.url, variables.LOOPBACK_NAMES)
            if server.certificate:
                changes |= variables.trust_variables(command.folder, trusted)
            line = f"requests went to the server at {server.where}; --log lists them"
            return RunOutcome(_run(loop, command, changes), [line])

        from mhs.run.proxy import PrivateProxy  # after the fork, which is then cheaper

        if server:
            config = replace(config, engine=replace(config.engine, proxy=server.url))
        if trusted:
            # Not as ca_file, since the cache keeps apart what engines fetch with different ones.
            Path(command.folder, "origins.pem").write_bytes(trusted)
            os.environ["SSL_CERT_FILE"] = os.path.join(command.folder, "origins.pem")
        proxy = PrivateProxy(loop, config, command, not server or bool(server.certificate))
        changes = variables.proxy_variables(proxy.url, proxy.direct_hosts)
        changes |= variables.trust_variables(command.folder, proxy.certificate + trusted)
        try:
            status = _run(loop, command, changes)
        finally:
            is_recorded = proxy.close()
        has_failed = bool(proxy.summary.misses) or not is_recorded
        return RunOutcome(status or int(has_failed), proxy.summary.lines())


def _run(loop: Loop, command: KeptCommand, changes: Mapping[str, str]) -> int:
    with closing(SignalRelay(loop, lambda: command.start(variables.with_variables(changes)))):
        loop.watch(command.control.fileno(), READ, lambda *_: loop.stop())
        loop.run()
        loop.unwatch(command.control.fileno())
    return command.wait()
