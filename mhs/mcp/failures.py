"""The text that a model gets for a page that can't be read: the cause, and what to try next."""

from mhs.errors import FAILURES
from mhs.http.heads import TRANSIENT_STATUSES
from mhs.mcp.pages import ReadFailure
from mhs.mcp.quoting import framed, quoted, url_line

_LONGEST_MESSAGE = 1000
_ERROR_PAGE_SHOWN = 1000  # characters

_TRY_LATER = "This may pass: try again later, or use another source."
_TRY_ELSEWHERE = "Trying again won't help: use another source."
_CHECK_URL = "Give a whole URL that starts with https:// or http://."
_ADVICE = {
    "bad_url": _CHECK_URL,
    "bad_scheme": _CHECK_URL,
    "dns": "Check the spelling of the host's name.",
    "blocked": (
        "This address is off limits, so don't try other ways to reach it. Only the user can allow "
        "private addresses, by starting mhs mcp with --allow-private."
    ),
    "robots": (
        "Use another source, or tell the user, who can open the page or start mhs mcp with "
        "--ignore-robots."
    ),
    "too_large": "Look for a smaller version. The user can raise the limit with --max-size.",
    "deadline": _TRY_LATER,
    "instance_lost": _TRY_LATER,
    "conversion": "If it is HTML, raw=true gives its source. Otherwise use another source.",
    "needs_javascript": (
        "Only the user can let this tool run scripts, by starting mhs mcp with --render auto. Use "
        "another source, such as the site's API. raw=true gives the HTML, which may hold the data."
    ),
    "render": "Use another source. raw=true gives the HTML as it came, which may hold the data.",
    "busy": "Try again, with fewer pages at once.",
    "server": "Tell the user that the mhs server which this tool uses can't be reached.",
}
_NEEDS_LOGIN = "The site refuses this tool, or wants a login: use another source."
_NO_SUCH_PAGE = "Check the URL, or look for a link to the page on the site."
_ADVICE_BY_STATUS = {
    202: "The site may want a browser to pass a check: try again later, or use another source.",
    **dict.fromkeys((401, 403), _NEEDS_LOGIN),
    **dict.fromkeys((404, 410), _NO_SUCH_PAGE),
    **dict.fromkeys(TRANSIENT_STATUSES, _TRY_LATER),
}


def failure_answer(failure: ReadFailure) -> str:
    lines = [url_line("Failed", failure.url)]
    if failure.final_url not in ("", failure.url):
        lines.append(url_line("URL", failure.final_url))
    if failure.status:
        lines.append(f"Status: {failure.status}")
    lines.append(f"Error: {failure.error}: {quoted(failure.message[:_LONGEST_MESSAGE])}")
    if failure.retry_after:
        lines.append(f"Retry-After: {quoted(failure.retry_after[:40])}")
    if failure.error_page:
        lines.append(framed("The error page", failure.error_page[:_ERROR_PAGE_SHOWN]))
    return "\n".join([*lines, _advice(failure)])


def _advice(failure: ReadFailure) -> str:
    if failure.error == "http_status":
        return _ADVICE_BY_STATUS.get(failure.status, _TRY_ELSEWHERE)
    if failure.error in _ADVICE:
        return _ADVICE[failure.error]
    return _TRY_LATER if FAILURES[failure.error].transient else _TRY_ELSEWHERE
