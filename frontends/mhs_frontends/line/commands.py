"""Command mode: each command, and the shape of its reply."""

import itertools
import os
import re
import string
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from mhs import RequestError, __version__
from mhs.frontend import Body, Timer, Transport
from mhs.request import Request
from mhs.session import Page, Session
from mhs.text import one_line, suggest
from mhs_frontends.line import pages
from mhs_frontends.line.escape import escaped
from mhs_frontends.line.parser import LineCommand

_ERROR = b"-Error-"
_FORM = {"Content-Type": "application/x-www-form-urlencoded"}
_SECONDS = re.compile(r"[0-9]{1,9}(\.[0-9]*)?|\.[0-9]+")
_AUTHGET = re.compile(r"(\S+)\s+(\S+)\s+(\S+)[ \t](.*)", re.DOTALL | re.ASCII)
# Only ASCII white space parts words. Any other may belong to a URL.
_WORD = re.compile(r"\S+", re.ASCII)
_SPACE_HINT = "write a space in a URL as %20"
_LINES_AT_ONCE = 256
_BYTES_AT_ONCE = 64 * 1024
_MOST_WRONG_TOKENS = 3

# These answer with exactly one line, also when they fail.
_TERSE = ("mode", "get", "authget", "kill")
_BEFORE_AUTH = ("auth", "why", "help", "version", "bye")


class Spec(NamedTuple):
    usage: str
    summary: str
    run: Callable[["Commands", LineCommand], None]


class Commands:
    def __init__(self, transport: Transport, ok_line: str, on_ready: Callable[[], None]) -> None:
        """`on_ready` is called when a command that had to wait has been answered."""
        self.waiting = False
        self.stream: int | None = None  # set by `stream`, to its limit for each origin
        self.session = Session(transport.channel, self._page_finished)
        self._transport = transport
        self._on_ready = on_ready
        self._terminators = (ok_line.encode(), _ERROR)
        self._ok = ok_line.encode() + b"\n"
        self._why = "no command has failed"
        self._timer: Timer | None = None
        self._wrong_tokens = 0

    def greet(self) -> None:
        lines = [f"MultiHttpServer {__version__}", "Type help for the commands."]
        if self._transport.peer == "unix":  # which all instances share
            lines.append(f"Instance pid is {os.getpid()}.")
        self.reply(*lines)

    def run(self, command: LineCommand) -> None:
        try:
            if command.problem:
                raise RequestError(command.problem)
            spec = _spec(command.name)
            if not (self._transport.authorised or command.name in _BEFORE_AUTH):
                raise RequestError("this server has a token: send 'auth: TOKEN' first")
            if " " not in spec.usage and command.argument.strip():
                raise RequestError(f"{command.name} takes no argument")
            spec.run(self, command)
        except RequestError as error:
            self._why = one_line(str(error))
            reason = b"" if command.name in _TERSE else self._why.encode() + b"\n"
            self._transport.write(reason + _ERROR + b"\n")
            if self._wrong_tokens >= _MOST_WRONG_TOKENS:
                self._transport.close()

    def reply(self, *lines: object) -> None:
        self._transport.write(self._data(lines) + self._ok)

    def _data(self, lines: Iterable[object]) -> bytes:
        encoded = (one_line(str(line)).encode() for line in lines)
        return b"".join(b" " * (x.lstrip(b" ") in self._terminators) + x + b"\n" for x in encoded)

    def list_pages(self, describe: Callable[[Page], str | None]) -> None:
        def batches(stack: Iterator[Page]) -> Iterator[bytes]:
            while batch := list(itertools.islice(stack, _LINES_AT_ONCE)):
                yield self._data(filter(None, map(describe, batch)))

        self._send(batches(iter(self.session)), at_once=len(self.session) <= _LINES_AT_ONCE)

    def _send(self, chunks: Iterable[bytes], at_once: bool) -> None:
        if at_once:
            self._transport.write(b"".join(chunks) + self._ok)
        else:
            self._transport.write_from(itertools.chain(chunks, [self._ok]))

    def named_page(self, command: LineCommand) -> Page:
        page = self.session.find(_url(command))
        if page is None:
            raise RequestError("no such page on the stack")
        return page

    def _body(self, command: LineCommand) -> Body:
        page = self.named_page(command)
        if page.body is None:
            raise RequestError(f"the page has not been received: {pages.status(page)}")
        return page.body

    def mode(self, command: LineCommand) -> None:
        mode = command.argument.strip().lower()
        if mode not in ("one", "all"):
            raise _usage(command)
        self.session.set_mode(one=mode == "one")
        self.reply()

    def get(self, command: LineCommand) -> None:
        words = _WORD.findall(command.argument)
        if not words:
            raise _usage(command)
        if len(words) > 2:
            raise RequestError(f"{_usage(command)}; {_SPACE_HINT}")
        self._fetch(command, words[0], "".join(words[1:]), None)

    def authget(self, command: LineCommand) -> None:
        match = _AUTHGET.fullmatch(command.argument)
        if not match:
            raise _usage(command)
        self._fetch(command, match[1], match[2], (match[3], match[4]))

    def _fetch(
        self, command: LineCommand, url: str, timeout: str, auth: tuple[str, str] | None
    ) -> None:
        headers = None if command.form is None else _FORM
        deadline = _seconds(timeout, f"; {_SPACE_HINT}")
        self.session.get(
            Request(url, deadline=deadline, auth=auth, body=command.form, headers=headers)
        )
        self.reply()

    def kill(self, command: LineCommand) -> None:
        self.session.kill(_url(command))
        self.reply()

    def info(self, command: LineCommand) -> None:
        self.reply(*pages.info(self.named_page(command)))

    def show(self, command: LineCommand) -> None:
        body = self._body(command)
        self._send(escaped(body, self._terminators), at_once=len(body) <= _BYTES_AT_ONCE)

    def raw(self, command: LineCommand) -> None:
        body = self._body(command)
        chunks = itertools.chain([b"%d\n" % len(body)], body, [b"\n"])
        self._send(chunks, at_once=len(body) <= _BYTES_AT_ONCE)

    def success(self, command: LineCommand | None = None) -> None:
        page = self.session.earliest
        self.reply(page.shown if page else "no")

    def waitsuccess(self, command: LineCommand) -> None:
        timeout = _seconds(command.argument.strip())
        if self._decided():
            self.success()
            return
        self.waiting = True
        self._timer = self._transport.call_later(timeout, self._stop_waiting) if timeout else None

    def _decided(self) -> bool:
        return bool(self.session.available) or not self.session.unfinished

    def _page_finished(self) -> None:
        if self.waiting and self._decided():
            self._stop_waiting()

    def _stop_waiting(self) -> None:
        if self._timer:
            self._timer.cancel()
        self.waiting = False
        self.success()
        self._on_ready()

    def help(self, command: LineCommand) -> None:
        name = "".join(command.argument.lower().split()).rstrip(":")
        specs = [_spec(name)] if name else COMMANDS.values()
        self.reply(*(f"{spec.usage:37} {spec.summary}" for spec in specs))

    def version(self, command: LineCommand) -> None:
        self.reply(f"MultiHttpServer {__version__}", "Copyright the mhs authors. MIT licence.")

    def bye(self, command: LineCommand) -> None:
        self.reply("bye")
        self._transport.close()

    def why(self, command: LineCommand) -> None:
        self.reply(self._why)

    def auth(self, command: LineCommand) -> None:
        if not self._transport.authorise(command.argument.strip()):
            self._wrong_tokens += 1
            raise RequestError("wrong token")
        self.reply()

    def name(self, command: LineCommand) -> None:
        if not command.argument.strip():
            raise _usage(command)
        self._transport.channel.set_name(command.argument)
        self.reply()

    def start_stream(self, command: LineCommand) -> None:
        limit = command.argument.strip() or "100"
        if not re.fullmatch(r"[0-9]{1,9}", limit):
            raise _usage(command)
        self.session.clear()
        self.stream = int(limit)
        self.reply("stream 1")


def _spec(name: str) -> Spec:
    if name not in COMMANDS:
        # The word isn't repeated: in a client that is out of step, it may be a password.
        raise RequestError(f"unknown command{suggest(name, COMMANDS) or '; try help'}")
    return COMMANDS[name]


def _usage(command: LineCommand) -> RequestError:
    return RequestError(f"usage: {COMMANDS[command.name].usage}")


def _url(command: LineCommand) -> str:
    url = command.argument.strip(string.whitespace)
    if not url:
        raise _usage(command)
    return url


def _seconds(text: str, hint: str = "") -> float | None:
    if text and not _SECONDS.fullmatch(text):
        raise RequestError("TIMEOUT must be seconds, such as 30 or 0.5" + hint)
    return float(text or 0) or None


def _about_page(describe: Callable[[Page], object]) -> Callable[[Commands, LineCommand], None]:
    return lambda commands, command: commands.reply(describe(commands.named_page(command)))


def _about_stack(describe: Callable[[Session], object]) -> Callable[[Commands, LineCommand], None]:
    return lambda commands, _: commands.reply(describe(commands.session))


def _each_page(describe: Callable[[Page], str | None]) -> Callable[[Commands, LineCommand], None]:
    return lambda commands, _: commands.list_pages(describe)


def _if_expected(page: Page) -> str | None:
    return None if page.result and page.result.error else page.shown


_SPECS = [
    Spec("mode: one|all", "Keep only the first page, or fetch all.", Commands.mode),
    Spec("get: URL [TIMEOUT] [+]", "Fetch a page. With +, POST the next lines.", Commands.get),
    Spec("authget: URL TIMEOUT LOGIN PASSWORD", "The same, logging in.", Commands.authget),
    Spec("status: URL", "The state of a page.", _about_page(pages.status)),
    Spec("info: URL", "All about a page.", Commands.info),
    Spec("show: URL", "A page, as lines.", Commands.show),
    Spec("raw: URL", "A page's length, then its exact bytes.", Commands.raw),
    Spec("kill: URL", "Cancel or free a page.", Commands.kill),
    Spec(
        "shortinfo",
        "Each URL with its state.",
        _each_page(lambda page: f"{page.shown} {pages.status(page)}"),
    ),
    Spec("stack", "The URLs.", _each_page(lambda page: page.shown)),
    Spec("stacksize", "How many pages there are.", _about_stack(len)),
    Spec("available", "How many have been received.", _about_stack(lambda s: s.available)),
    Spec("expected", "The URLs that haven't failed.", _each_page(_if_expected)),
    Spec("more", "How many may still arrive.", _about_stack(lambda s: s.unfinished)),
    Spec("success", "The first URL received, or no.", Commands.success),
    Spec("waitsuccess [TIMEOUT]", "The same, waiting for one.", Commands.waitsuccess),
    Spec("accessrate: URL", "Bytes a second.", _about_page(pages.rate)),
    Spec("accesstrend: URL", "Whether the rate rises or falls.", _about_page(pages.trend)),
    Spec("poud: URL", "The percentage of unfetched data.", _about_page(pages.poud)),
    Spec("size: URL", "A page's size in bytes.", _about_page(pages.size)),
    Spec("why", "The reason for the last failure.", Commands.why),
    Spec("auth: TOKEN", "Give the server's token.", Commands.auth),
    Spec("name: NAME", "Name this client, for the status.", Commands.name),
    Spec("stream [PER_ORIGIN]", "Switch to stream mode.", Commands.start_stream),
    Spec("help [COMMAND]", "The commands, or one of them.", Commands.help),
    Spec("version", "Version and copyright.", Commands.version),
    Spec("bye", "Close the connection.", Commands.bye),
]
COMMANDS = {re.split(r"[: ]", spec.usage)[0]: spec for spec in _SPECS}
