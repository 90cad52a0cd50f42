"""mhs get, where it needs the whole page: for Markdown, or to render it."""

import argparse
import sys
from contextlib import closing

from mhs.cli.common import writing_to_stdout
from mhs.cli.get_rendering import OnePageRenderer
from mhs.cli.markdown_flags import markdown_options_from
from mhs.cli.terminal import write_harmlessly
from mhs.client.blocking_calls import BlockingCalls
from mhs.client.refresh import Refreshes
from mhs.content.markdown import page_source
from mhs.content.media import is_cheap_to_parse
from mhs.content.reading import FetchedBody, Reading, Wanted, accept_header, fragment_of, read_part
from mhs.content.workers import WorkBounds, WorkerPool
from mhs.download import fail_unless_page
from mhs.errors import Error, TransferError
from mhs.files import write_all
from mhs.request import Options, with_defaults
from mhs.result import Result
from mhs.text import one_line, redact


def write_markdown(
    args: argparse.Namespace, calls: BlockingCalls, options: Options, renderer: OnePageRenderer
) -> None:
    wanted = Wanted(markdown_options_from(args), find=args.find or "")
    refreshes = Refreshes(
        with_defaults(options, Options(headers={"Accept": accept_header(wanted)}))
    )
    calls.add_race(args.urls, args.hedge, refreshes.options)
    result = _awaited_page(calls, options)
    wanted = wanted._replace(fragment=fragment_of(args.urls[result.mirror]))
    try:
        with closing(WorkerPool(1, WorkBounds())) as workers:
            while True:
                page = renderer.page_of(result, refreshes.options, workers)
                reading = _read(page, wanted, workers)
                if not (target := reading.page.refresh_url):
                    break
                refreshes.follow(result, target)
                calls.add(target, refreshes.options)
                result = _awaited_page(calls, options, f"the page refreshes to {redact(target)}: ")
    except TransferError as error:
        raise Error(f"{error.name}: {error}") from None
    text = _text_of(reading)
    if reading.findings and reading.findings.absent:
        absent = ", ".join(reading.findings.absent)
        print(f"mhs {args.command}: not found: {one_line(absent)}", file=sys.stderr)
    _write(text if text.endswith("\n") or not text else text + "\n")


def write_rendered(
    args: argparse.Namespace, calls: BlockingCalls, options: Options, renderer: OnePageRenderer
) -> None:
    """The HTML that the page's scripts make. A body that isn't rendered stays as it is."""
    calls.add_race(args.urls, args.hedge, options)
    result = _awaited_page(calls, options)
    try:
        with closing(WorkerPool(1, WorkBounds())) as workers:
            page = renderer.page_of(result, options, workers)
    except TransferError as error:
        raise Error(f"{error.name}: {error}") from None
    if sys.stdout.isatty():
        _write(page_source(page.body, page.content_type).markdown)
    else:
        with writing_to_stdout():
            write_all(sys.stdout.buffer.write, page.body)


def _awaited_page(calls: BlockingCalls, options: Options, before_cause: str = "") -> Result:
    result = calls.wait()[0].result
    fail_unless_page(result, options)
    if not result.ok:
        raise Error(before_cause + result.message)
    return result


def _read(fetched: FetchedBody, wanted: Wanted, workers: WorkerPool) -> Reading:
    if is_cheap_to_parse(fetched.body):
        return read_part(fetched, wanted)
    return workers.submit(read_part, fetched, wanted).result()


def _text_of(reading: Reading) -> str:
    if reading.no_section:
        raise Error(reading.no_section)
    if reading.findings is None:
        return reading.page.markdown[reading.span.start : reading.span.end]
    if not reading.findings.passages:
        raise Error(f"nothing in the {'section' if reading.section else 'page'} matches --find")
    return reading.findings.shown(reading.page.markdown)


def _write(text: str) -> None:
    with writing_to_stdout():
        if sys.stdout.isatty():
            write_harmlessly(sys.stdout, text.replace("\r\n", "\n"))
        else:
            write_all(sys.stdout.buffer.write, text.encode(errors="replace"))
