"""The DevTools protocol over a pipe: JSON messages, each ended by a zero byte.

Unlike a port, a pipe can't be reached by other programs, and the browser ends when it closes.
"""

import asyncio
import itertools
import json
from collections.abc import Callable
from typing import Any

LARGEST_MESSAGE = 128 << 20

Message = dict[str, Any]
OnEvent = Callable[[str, Message, str], None]  # its name, its parameters and its session


class BrowserGone(Exception):
    """The browser has ended, or has been ended."""


class CommandFailed(Exception):
    """The browser has answered a command with an error."""


class DevTools:
    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, on_event: OnEvent
    ) -> None:
        self._writer = writer
        self._on_event = on_event
        self._ids = itertools.count(1)
        self._answers: dict[int, asyncio.Future[Message]] = {}
        self.reading = asyncio.create_task(self._read(reader))  # it ends with the browser

    def send(self, method: str, session: str = "", **parameters: Any) -> int:
        """Give a command without waiting for its answer."""
        number = next(self._ids)
        message: Message = {"id": number, "method": method, "params": parameters}
        if session:
            message["sessionId"] = session
        if not (self.reading.done() or self._writer.is_closing()):
            self._writer.write(json.dumps(message).encode() + b"\0")
        return number

    async def call(self, method: str, session: str = "", **parameters: Any) -> Message:
        if self.reading.done():
            raise BrowserGone
        number = self.send(method, session, **parameters)
        answer = self._answers[number] = asyncio.get_running_loop().create_future()
        try:
            message = await answer
        finally:
            del self._answers[number]
        if not message:
            raise BrowserGone
        if "error" in message:
            raise CommandFailed(message["error"].get("message", ""))
        result: Message = message["result"]
        return result

    def close(self) -> None:
        self._writer.transport.abort()

    async def _read(self, reader: asyncio.StreamReader) -> None:
        try:
            while True:
                data = await reader.readuntil(b"\0")
                message = json.loads(data[:-1].decode(errors="replace"))
                if "method" in message:
                    session = message.get("sessionId", "")
                    self._on_event(message["method"], message.get("params", {}), session)
                elif (answer := self._answers.get(message.get("id"))) and not answer.done():
                    answer.set_result(message)
        except (EOFError, OSError, asyncio.LimitOverrunError):
            pass
        finally:
            self.close()
            for answer in self._answers.values():
                if not answer.done():
                    answer.set_result({})
