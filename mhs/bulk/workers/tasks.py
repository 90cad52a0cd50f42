"""A task is one call for a work item. It says how to ask, and what follows from the result.

Only the task in downloads.py may make further calls, and has one result for all of them.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from mhs.bulk.formats.base import FetchedPage
from mhs.bulk.found import Find
from mhs.bulk.model import Outcome, Running, WorkItem, failure_of
from mhs.bulk.processors.base import ReceivedBody
from mhs.bulk.workers.records import record_of
from mhs.client.calls import Calls, OnProgress
from mhs.http import heads, urls
from mhs.request import Options
from mhs.result import Result
from mhs.sink import Sink
from mhs.text import redact


class Again(NamedTuple):
    """Make another call, for this item in place of the task's."""

    item: WorkItem


class InThread(NamedTuple):
    """Do something that may take long, while the transfers go on."""

    work: "Callable[[], Step]"


class Process(NamedTuple):
    """Give a body to the processors and the format. Its record is the outcome, if they succeed."""

    page: FetchedPage
    is_to_store: bool = True  # or else it is only searched
    rendered: ReceivedBody | None = None  # what the processors read, once a browser has made it


Step: TypeAlias = Outcome | Again | InThread | Process


class Receiver(NamedTuple):
    """Who hears from a call while it runs."""

    sink: Sink | None = None
    on_progress: OnProgress | None = None


class Task:
    item: WorkItem
    options: Options

    def receiver(self) -> Receiver:
        return Receiver()

    def send(self, calls: Calls) -> None:
        """Start its call, inside the back end."""
        calls.add(self.item.url, self.options, self, *self.receiver())

    def running(self) -> Running | None:
        """How far it is, if it is a download that has taken a while."""
        return None

    def finish(self, result: Result) -> Step:
        """An exception, here or in a thread, fails the item."""
        raise NotImplementedError

    def release(self) -> None:
        """The file of its body is no longer needed, and may have been moved away."""

    def abandon(self) -> None:
        """It has raised, or the run ends. Keep what a later run can use."""

    def interrupt(self) -> None:
        """The run ends while a thread works for this task. Make that stop soon."""


def failed(item: WorkItem, error: str, message: str, status: int = 0) -> Outcome:
    return Outcome(failure_of(item, error, message, status), None, item.stored)


def bodiless(item: WorkItem, result: Result) -> Outcome:
    """The outcome of a result of which nothing is kept. Raises TransferError for a bad redirect."""
    if location := unfollowed_location(item, result):
        record = record_of(item, result, None, None)
        _, mark, fragment = location.partition("#")
        record.location = urls.parse_fully(location, item.target)[0] + mark + fragment
        if item.doubts_redirect and result.status in heads.TEMPORARY_REDIRECTS:
            message = f"it redirects to {redact(record.location)} for now; refresh again to follow"
            return failed(item, "http_status", message, result.status)
        return Outcome(record)
    if result.error:
        return failed(item, result.error, result.message, result.status)
    return Outcome(record_of(item, result, None, None))


def unfollowed_location(item: WorkItem, result: Result) -> str:
    """Where the result leads, if the item wants to be told. Its body may well be broken."""
    if item.find and Find.REDIRECT in item.find and not heads.defect(result.head):
        return heads.location(result.status, result.head)
    return ""
