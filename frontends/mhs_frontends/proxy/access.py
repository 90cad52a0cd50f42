"""Who is asking, and whether they may. Every request passes here, also inside a CONNECT."""

import base64
from typing import NamedTuple

from mhs.frontend import Server, Transport
from mhs_frontends.forwarding import is_forwarded
from mhs_frontends.proxy.refusals import ProxyRefusal


class Caller(NamedTuple):
    token: str
    name: str  # for the status and the access log
    is_forwarded: bool


def caller_of(fields: dict[str, str]) -> Caller:
    """Most programs can send only Basic, from a URL: NAME:TOKEN@, :TOKEN@ or TOKEN@."""
    scheme, _, token = fields.get("proxy-authorization", "").partition(" ")
    name, token = "", token.strip()
    if scheme.lower() == "basic":
        try:
            login, _, password = base64.b64decode(token).decode().partition(":")
        except ValueError:
            login = password = ""
        name, token = (login, password) if password else ("", login)
    elif scheme.lower() != "bearer":
        token = ""
    program = fields.get("user-agent", "").partition("/")[0]
    return Caller(token, name or program, is_forwarded(fields))


def admit(caller: Caller, transport: Transport, server: Server) -> None:
    """Raises ProxyRefusal."""
    if transport.authorise(caller.token, caller.is_forwarded):
        return
    if not server.settings.has_tokens:
        raise ProxyRefusal(407, "a request that a proxy has forwarded needs a token in [server]")
    problem = "wrong token" if caller.token else "this proxy needs a token"
    advice = "give your token as the password, as in http://NAME:TOKEN@HOST:PORT"
    raise ProxyRefusal(407, f"{problem}: {advice}")
