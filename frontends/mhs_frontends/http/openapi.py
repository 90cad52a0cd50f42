"""The OpenAPI description of the frontend."""

from typing import Any

from mhs import __version__
from mhs.errors import FAILURES
from mhs.request import OPTION_SCHEMAS
from mhs_frontends.http.orders import PER_ORIGIN
from mhs_frontends.http.reply import ERRORS, JSON
from mhs_frontends.http.runner import JSON_LINES

Schema = dict[str, Any]


def _of(type: str | list[str], description: str = "", **more: Any) -> Schema:
    return {"type": type, **more} | ({"description": description} if description else {})


def _ref(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _seconds(description: str) -> Schema:
    return _of("number", description, minimum=0)


def _count(description: str = "") -> Schema:
    return _of("integer", description, minimum=0)


def _list(items: Schema, description: str = "", **more: Any) -> Schema:
    return _of("array", description, items=items, **more)


def _input(required: str, properties: Schema) -> Schema:
    """An object with the request options, and nothing that isn't listed."""
    members = properties | OPTION_SCHEMAS | {"body_base64": _BODY_BASE64}
    return _of("object", properties=members, required=[required], additionalProperties=False)


def _output(properties: Schema, **optional: Schema) -> Schema:
    return _of("object", properties=properties | optional, required=list(properties))


def _map(values: Schema, description: str = "") -> Schema:
    return _of("object", description, additionalProperties=values)


_TEXT = _of("string")
_BODY_BASE64 = _of("string", "In place of body.", contentEncoding="base64")
_ID = _of(["string", "integer"], "The caller's name for an entry.")
_ENTRY = {"id": _ID, "progress": _of("boolean", "Send progress lines.", default=False)}
_ORDER = {
    "per_origin": _count("Transfers at once for each origin; 0 is any.") | {"default": PER_ORIGIN},
    "base64": _of("boolean", "Send every body as body_base64.", default=False),
}
_MIRRORS = _list({"oneOf": [_TEXT, _ref("Mirror")]}, minItems=1, maxItems=1000)
_HEDGE = _seconds("The wait before each further mirror. Without it, all start at once.")
_PROGRESS = {
    "state": _of("string", enum=["queued", "connecting", "connected", "receiving"]),
    "received": _count("Bytes on the wire."),
    "total": _of(["integer", "null"], "Null while unknown."),
    "rate": _count("Bytes a second."),
}
_INSTANCE = {
    "state": _of("string", enum=["serving", "leaving", "unresponsive"]),
    **dict.fromkeys(("port", "pid", "connections", "pages", "running"), _count()),
    **dict.fromkeys(("held_bytes", "spilled_bytes"), _count()),
}
_OWNER = {"client": _of("string", "The name of the client that asked."), "address": _TEXT}
_TRANSFER = {
    **_OWNER,
    "url": _TEXT,
    "instance": _count("Its port."),
    "seconds": _of("number"),
    **_PROGRESS,
}
_FAILURE = {
    "time": _of("number", "Unix time."),
    **_OWNER,
    **dict.fromkeys(("url", "error", "message"), _TEXT),
}
_CLIENT_COUNTS = dict.fromkeys(("requests", "bytes", "cache_hits", "failed", "cancelled"), _count())
_TROUBLES = ["throttling", "refusing", "failing", "dns", "tls", "slow"]
_RATE = _of("number", "Requests a second, over the last ten seconds.")
_IN_METRICS = _of("boolean", "Whether it has a label in /metrics.")
_HOST = {
    "host": _TEXT,
    **dict.fromkeys(("running", "queued"), _count()),
    "rate": _RATE,
    "limit": _output({"per_host": _count(), "per_host_rate": _of("number")}),
    "trouble": _of(["string", "null"], enum=[*_TROUBLES, None]),
    "response_time": _of(["number", "null"], "Mean seconds to the first byte, in the last minute."),
    "errors": _count("Failures in the last minute."),
    "problems": _map(_count(), "Attempts that went wrong in the last minute, by status or error."),
    "message": _of("string", "Why it could not be reached, if so."),
    "retries": _count("In the last minute."),
    "waiting_for": _of(["string", "null"], "What its queued transfers wait for, in words."),
    "slowed": _of(["string", "null"], "The limit that its answers have led to, in words."),
    "paused_until": _of(["number", "null"], "The Unix time at which its pause ends."),
    "clients": _list(_TEXT, "Those that use it most."),
    "in_metrics": _IN_METRICS,
}
_CLIENT = {
    **dict.fromkeys(("name", "address"), _TEXT),
    **dict.fromkeys(("connections", "pages", "running"), _count()),
    **_CLIENT_COUNTS,
    "bytes_under_way": _count("Of its running transfers, and not yet in bytes."),
    "rate": _RATE,
    "hosts": _list(_output({"host": _TEXT, "requests": _count()}), "Those that it has asked most."),
    "in_metrics": _IN_METRICS,
}
_QUOTA = _output(
    {"limit": _count(), "left": _count(), "renews_at": _of(["number", "null"], "Unix time.")}
) | {"type": ["object", "null"]}
_NAMED_CLIENT = {
    "name": _TEXT,
    "share": _count(),
    **_CLIENT_COUNTS,
    **dict.fromkeys(("quota_requests", "quota_bytes"), _QUOTA),
}
_HEADERS = _map(_TEXT, "By lower-case name.")
_REDIRECT = {"url": _TEXT, "status": _count(), "headers": _HEADERS}
_TIMINGS = dict.fromkeys(("queued", "connect", "first_byte", "total"), _of("number", "Seconds."))

_SCHEMAS = {
    "Fetch": _input(
        "urls", {"urls": _list({"oneOf": [_TEXT, _ref("Request"), _ref("Race")]}), **_ORDER}
    ),
    "First": _input("urls", {"urls": _MIRRORS, "hedge": _HEDGE, **_ORDER}),
    "Request": _input("url", {"url": _TEXT, **_ENTRY}),
    "Race": _input("first", {"first": _MIRRORS, "hedge": _HEDGE, **_ENTRY}),
    "Mirror": _input("url", {"url": _TEXT}),
    "Result": _output(
        {
            "index": _count("The place in urls."),
            "url": _of("string", "As given, with its password starred."),
            "ok": _of("boolean"),
            "status": _count("0 when no response came."),
            "error": _of(["string", "null"], enum=[*FAILURES, None]),
            "message": _TEXT,
            "final_url": _TEXT,
            "headers": _HEADERS,
            "redirects": _list(_output(_REDIRECT), "Those that were followed, in order."),
            "cache": _of(["string", "null"], enum=["hit", "revalidated", "shared", "stale", None]),
            "size": _count("Bytes in the body."),
            "attempts": _count(),
            "timings": _output(_TIMINGS),
        },
        id=_ID,
        mirror=_count("In a race, the place of this mirror."),
        charset=_of("string", "What body was decoded from."),
        body=_of("string", "The body, if it decodes."),
        body_base64=_of("string", "The body otherwise.", contentEncoding="base64"),
    ),
    "Progress": _output({"index": _count(), "progress": _output(_PROGRESS)}, id=_ID),
    "Status": _output(
        {
            "version": _TEXT,
            "hostname": _TEXT,
            "pid": _count(),
            "uptime": _of("number"),
            "ports": _map(_count()),
            "has_token": _of("boolean", "Whether the config has any token."),
            "viewer": _of("string", "Whose token came.", enum=["operator", "client", "guest"]),
            "instance_min": _count(),
            "instance_max": _count(),
            "load": _count("The threshold for forking, in pages."),
            "instances": _list(_output(_INSTANCE)),
            "counters": _map(_count()),
            "failures": _map(_count(), "By error."),
            "events": _map(_count()),
            "hosts": _list(_output(_HOST), "Those in trouble first, then the busiest."),
            "hosts_not_shown": _count(),
            "hosts_in_trouble": _output(dict.fromkeys(_TROUBLES, _count())),
            "clients": _list(_output(_CLIENT), "The busiest first."),
            "clients_not_shown": _count(),
            "totals_by_name": _map(_output(_CLIENT_COUNTS), "Of the names that are in /metrics."),
            "named_clients": _list(_output(_NAMED_CLIENT), "Those of the config."),
            "transfers": _list(_output(_TRANSFER), "Those that have run longest."),
            "errors": _list(_output(_FAILURE), "The latest first."),
        }
    ),
    "Error": _output({"error": _of("string", enum=sorted(set(ERRORS.values()))), "message": _TEXT}),
}


def _reply(description: str, schema: Schema, type: str = JSON) -> Schema:
    return {"description": description, "content": {type: {"schema": schema}}}


def _operation(id: str, summary: str, replies: dict[int, Schema], **more: Any) -> Schema:
    responses = {str(status): reply for status, reply in replies.items()}
    responses["default"] = _reply("The request is refused.", _ref("Error"))
    return {"operationId": id, "summary": summary, **more, "responses": responses}


def _get(id: str, summary: str, schema: Schema, type: str = JSON, **more: Any) -> Schema:
    return {"get": _operation(id, summary, {200: _reply(summary, schema, type)}, **more)}


def _post(id: str, summary: str, replies: dict[int, Schema]) -> Schema:
    body = {"required": True, "content": {JSON: {"schema": _ref(id.title())}}}
    return {"post": _operation(id, summary, replies, requestBody=body)}


_LINE = {"oneOf": [_ref("Result"), _ref("Progress")]}

DESCRIPTION = {
    "openapi": "3.1.0",
    "info": {"title": "mhs", "summary": "A parallel pull engine", "version": __version__},
    "security": [{"token": []}, {}],
    "paths": {
        "/v1/fetch": _post(
            "fetch",
            "Fetch pages. Options beside urls are defaults for its entries.",
            {200: _reply("A line for each entry, as it finishes.", _LINE, JSON_LINES)},
        ),
        "/v1/first": _post(
            "first",
            "Race mirrors.",
            {
                200: _reply("The winner.", _ref("Result")),
                502: _reply("Every mirror failed. This is the last.", _ref("Result")),
                504: _reply("Likewise, and the last ran out of time.", _ref("Result")),
            },
        ),
        "/v1/status": _get("status", "The state of the whole server.", _ref("Status")),
        "/metrics": _get("metrics", "Metrics for Prometheus.", _TEXT, "text/plain"),
        "/healthz": _get(
            "health",
            "An instance and the scheduler answer.",
            _output({"status": _TEXT}),
            security=[],
        ),
        "/openapi.json": _get("openapi", "This description.", _of("object")),
        "/": _get("page", "The status page.", _TEXT, "text/html", security=[]),
    },
    "components": {
        "schemas": _SCHEMAS,
        "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
    },
}
