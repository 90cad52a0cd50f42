"""The origin's ready routes. The query parameters in exchange.py work on top of them.

/bytes/N[/ANYTHING]?seed=S   `content(N, S)`, with ETag, Last-Modified, 304, Range and If-Range;
                             ranges=0 ignores Range
/text?body=TEXT              that text, in UTF-8
/status/N                    that status, with the body `status N`
/delay/SECONDS               `ok`, late
/drip/N?drip=SECONDS         `content(N)`, a byte at a time (default: every 0.05 s)
/stall  /reset               never answers; resets before the head
/truncated/N[?chunked=1]     half of `content(N)`, then closes
/endless                     a body with no end
/gzip/N  /brotli/N           `content(N)`, compressed
/bomb/MIB                    gzip that expands to that many MiB of zeros
/redirect?to=URL&status=N    302 unless told
/hops/N  /loop               N redirects and then `ok`; a redirect to itself
/echo[/ANYTHING]             JSON: method, target, headers (lower-case names), header_pairs,
                             body (read as Latin-1)
/basic/LOGIN/PASSWORD        `welcome`, after authentication; /digest/LOGIN/PASSWORD likewise
/set-cookie?NAME=VALUE       sets each cookie for the whole site; with to=URL, also redirects
/flaky/N?with=HOW            fails N times for each distinct URL, then `ok`. HOW is a status
                             (default 503), `reset`, `cut` or `stall`. Takes retry_after.
"""

import base64
import functools
import hashlib
import json
import re
import struct
import zlib
from urllib.parse import unquote
from urllib.request import parse_http_list, parse_keqv_list

LAST_MODIFIED = "Mon, 01 Jan 2024 00:00:00 GMT"
ROUTES = {}


def content(size, seed=0):
    """`size` bytes that look random and depend only on `seed`. Shorter ones are prefixes."""
    return hashlib.shake_128(str(seed).encode()).digest(size)


def _route(function):
    ROUTES[function.__name__.strip("_").replace("_", "-")] = function
    return function


def dispatch(exchange):
    name, *arguments = [unquote(part) for part in exchange.path.split("/")[1:]] or [""]
    if name in ROUTES:
        ROUTES[name](exchange, *arguments)
    else:
        exchange.reply(404, "no such route")


def _content_with(exchange, size, **defaults):
    exchange.query = defaults | exchange.query
    exchange.reply(200, content(int(size), exchange.query.get("seed", 0)))


def serve_file(exchange, body, *, ranges=True):
    """Answer as a static file server would. For handlers whose file changes, too."""
    asked = exchange.headers
    etag = f'"{len(body):x}-{zlib.crc32(body):x}"'
    headers = {"ETag": etag, "Last-Modified": LAST_MODIFIED}
    if asked.get("if-none-match", asked.get("if-modified-since")) in headers.values():
        return exchange.reply(304, b"", headers)
    wanted = ranges and re.fullmatch(r"bytes=(\d+)-(\d*)", asked.get("range", ""))
    if asked.get("if-range", etag) not in headers.values():
        wanted = None
    headers["Accept-Ranges"] = "bytes" if ranges else "none"
    if not wanted:
        return exchange.reply(200, body, headers)
    first, last = int(wanted[1]), min(int(wanted[2] or len(body)), len(body) - 1)
    if first > last:
        return exchange.reply(416, b"", {"Content-Range": f"bytes */{len(body)}"})
    headers["Content-Range"] = f"bytes {first}-{last}/{len(body)}"
    return exchange.reply(206, body[first : last + 1], headers)


@_route
def _bytes(exchange, size, *_):
    body = content(int(size), exchange.query.get("seed", 0))
    serve_file(exchange, body, ranges=exchange.query.get("ranges") != "0")


@_route
def _text(exchange, *_):
    exchange.query.setdefault("type", "text/plain; charset=utf-8")
    exchange.reply(200, exchange.query.get("body", "ok"))


@_route
def _status(exchange, code, *_):
    exchange.reply(int(code), f"status {code}")


@_route
def _delay(exchange, seconds, *_):
    exchange.pause(float(seconds))
    exchange.reply(200, "ok")


@_route
def _drip(exchange, size):
    _content_with(exchange, size, drip=0.05)


@_route
def _stall(exchange, *_):
    exchange.pause()


@_route
def _reset(exchange, *_):
    exchange.reset()


@_route
def _truncated(exchange, size):
    _content_with(exchange, size, fault="cut", after=int(size) // 2)


@_route
def _endless(exchange):
    exchange.send_head(200, {"Connection": "close"})
    piece = content(1 << 16)
    while True:
        exchange.send(piece)
        exchange.sent += len(piece)


@_route
def _gzip(exchange, size):
    _content_with(exchange, size, encoding="gzip")


@_route
def _brotli(exchange, size):
    _content_with(exchange, size, encoding="br")


@functools.cache
def _packed_zeros(mebibytes):
    # After a full flush a deflate block depends on nothing before it, so one can be repeated.
    zeros, packer, checksum = bytes(1 << 20), zlib.compressobj(9, wbits=-15), 0
    block = packer.compress(zeros) + packer.flush(zlib.Z_FULL_FLUSH)
    for _ in range(mebibytes):
        checksum = zlib.crc32(zeros, checksum)
    trailer = struct.pack("<II", checksum, (mebibytes << 20) % 2**32)
    return b"\x1f\x8b\x08" + bytes(7) + block * mebibytes + packer.flush() + trailer


@_route
def _bomb(exchange, mebibytes):
    exchange.reply(200, _packed_zeros(int(mebibytes)), {"Content-Encoding": "gzip"})


@_route
def _redirect(exchange):
    exchange.reply(302, "moved", {"Location": exchange.query["to"]})


@_route
def _hops(exchange, count):
    if int(count):
        exchange.reply(302, "moved", {"Location": f"/hops/{int(count) - 1}"})
    else:
        exchange.reply(200, "ok")


@_route
def _loop(exchange):
    exchange.reply(302, "moved", {"Location": exchange.target})


@_route
def _echo(exchange, *_):
    seen = {name: getattr(exchange, name) for name in ("method", "target", "headers")}
    seen |= {"header_pairs": exchange.header_pairs, "body": exchange.body.decode("latin-1")}
    exchange.reply(200, json.dumps(seen), {"Content-Type": "application/json"})


@_route
def _basic(exchange, login, password):
    expected = base64.b64encode(f"{login}:{password}".encode()).decode()
    if exchange.headers.get("authorization") == f"Basic {expected}":
        exchange.reply(200, "welcome")
    else:
        exchange.reply(401, "who?", {"WWW-Authenticate": 'Basic realm="tests"'})


def _md5(*parts):
    return hashlib.md5(":".join(parts).encode()).hexdigest()


@_route
def _digest(exchange, login, password):
    scheme, _, rest = exchange.headers.get("authorization", "").partition(" ")
    if scheme == "Digest":
        given = parse_keqv_list(parse_http_list(rest))
        secret, request = _md5(login, "tests", password), _md5(exchange.method, exchange.target)
        if given["response"] == _md5(secret, "abc", given["nc"], given["cnonce"], "auth", request):
            return exchange.reply(200, "welcome")
    challenge = 'Digest realm="tests", nonce="abc", qop="auth"'
    return exchange.reply(401, "who?", {"WWW-Authenticate": challenge})


@_route
def _set_cookie(exchange):
    cookies = dict(exchange.query)
    to = cookies.pop("to", None)
    headers = [("Set-Cookie", f"{name}={value}; Path=/") for name, value in cookies.items()]
    exchange.reply(302 if to else 200, "ok", headers + [("Location", to)] * bool(to))


@_route
def _flaky(exchange, failures, *_):
    how = exchange.query.get("with", "503")
    if len([x for x in exchange.origin.requests if x.target == exchange.target]) > int(failures):
        exchange.query.pop("retry_after", None)
        exchange.reply(200, "ok")
    elif how.isdigit():
        exchange.reply(int(how), f"status {how}")
    else:
        # A fault before the head would be hidden by libcurl's own retry on a reused connection.
        exchange.query |= {"fault": how, "after": 3}
        exchange.reply(200, "broken")
