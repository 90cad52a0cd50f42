"""The processor that tells an app's empty shell, where no Markdown is made that would."""

from mhs.bulk.processors.base import Extracts, ReceivedBody
from mhs.content.shells import NEEDS_SCRIPTS, is_shell
from mhs.errors import TransferError


def refuse_shell(body: ReceivedBody, extracts: Extracts) -> None:
    if is_shell(body.read(), body.content_type, body.url):
        raise TransferError("needs_javascript", NEEDS_SCRIPTS)
