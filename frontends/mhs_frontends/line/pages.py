"""What the status and progress commands say about one page."""

from mhs.result import Progress
from mhs.session import Page

_NOTHING = Progress("queued", 0, None, 0)


def _progress(page: Page) -> Progress:
    return page.transfer.progress() if page.transfer else _NOTHING


def status(page: Page) -> str:
    state = page.state
    return f"Error {page.code}" if state == "failed" else state


def size(page: Page) -> int:
    if page.result and page.result.ok:
        return page.result.size
    total = _progress(page).total
    return -1 if total is None else total


def poud(page: Page) -> int:
    if page.result and page.result.ok:
        return 0
    _, received, total, _ = _progress(page)
    if total is None:
        return -1
    return max(0, 100 - 100 * received // total) if total else 0


def rate(page: Page) -> int:
    if not page.result:
        return _progress(page).rate
    timings = page.result.timings
    return round(page.result.size / max(timings.total - timings.queued, 1e-6))


def trend(page: Page) -> str:
    return page.transfer.trend() if page.transfer else "constant"


def info(page: Page) -> list[str]:
    facts: dict[str, object] = {"url": page.shown, "state": status(page)}
    response = page.result or (page.transfer.head() if page.transfer else None)
    headers = response.headers if response else None
    if response:
        facts["status"] = response.status or None
        facts["final-url"] = response.final_url or None
        facts["type"] = response.headers.get("content-type")
    facts["size"] = size(page)
    facts["received"] = page.result.size if page.result else _progress(page).received
    facts["rate"] = rate(page)
    if page.result:
        facts["attempts"] = page.result.attempts
        for name, seconds in page.result.timings._asdict().items():
            facts[f"time-{name.replace('_', '-')}"] = f"{seconds:.6f}"
        if page.result.error:
            facts["error"] = f"{page.result.error}: {page.result.message}"
    lines = [f"{name}: {value}" for name, value in facts.items() if value is not None]
    return lines + [
        f"header: {name}: {value}" for name, value in (headers.pairs if headers else ())
    ]
