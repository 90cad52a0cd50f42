"""Bodies as a tree of Markdown files. A record's size and checksums stay those of the body."""

import os
from contextlib import suppress

from mhs.bulk.model import Record, WorkItem
from mhs.bulk.output.bodies import FileTree
from mhs.bulk.output.file_writer import move
from mhs.bulk.output.folder import WORK
from mhs.content.markdown import page_markdown
from mhs.errors import TransferError
from mhs.files import new_token
from mhs.result import Result

_LARGEST = 64 << 20  # bytes of a body. It is converted in memory, which takes many times its size.


class MarkdownTree:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._tree = FileTree(folder)

    def put(self, item: WorkItem, result: Result, head: bytes, file: str, record: Record) -> None:
        if record["size"] > _LARGEST:
            raise TransferError("too_large", f"over {_LARGEST >> 20} MiB is too much to convert")
        with open(file, "rb") as body:
            self.put_bytes(item, result, body.read(), record)

    def put_bytes(self, item: WorkItem, result: Result, body: bytes, record: Record) -> Record:
        page = page_markdown(body, result.headers.get("content-type", ""), result.final_url)
        data = page.markdown.encode(errors="replace")
        draft = f"{self._folder}/{WORK}/new-{new_token()}"
        try:
            with open(draft, "wb") as file:
                file.write(data)
            # The ending is added to every name, or else /a.txt and /a.txt.md would share one.
            move(draft, self._tree.place(item, record, ".md"))
        except OSError:
            with suppress(OSError):
                os.unlink(draft)
            raise
        record["markdown_size"] = len(data)
        return record

    def close(self) -> None:
        pass
