"""The processor behind `--expect image`: it passes only whole images that may be used for training.

An image passes if Pillow can decode it, as a training loader would, and its file has its end.
A small file can unpack to gigabytes, so this always runs in a bounded worker.
"""

import warnings
from functools import cache
from importlib.util import find_spec
from typing import IO, NamedTuple

from mhs.bulk.processors.base import Extracts, ImageFacts, ReceivedBody
from mhs.bulk.record import OPTED_OUT, UNEXPECTED_CONTENT
from mhs.errors import ConfigError, TransferError
from mhs.extras import install_command
from mhs.http.robots_tag import directives_for
from mhs.result import Headers

# By Pillow's name. Its other formats are not met on the web, and one of them runs Ghostscript.
_EXTENSIONS = {
    "JPEG": "jpg",
    "PNG": "png",
    "GIF": "gif",
    "WEBP": "webp",
    "AVIF": "avif",
    "BMP": "bmp",
    "TIFF": "tiff",
    "ICO": "ico",
}
_OPT_OUTS = {"noai", "noimageai"}
_END_MARKS = {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
_GIF_EXTENSION, _GIF_FRAME, _GIF_END = b"!", b",", b";"


class CheckImage(NamedTuple):
    token: str  # the crawler's name, which a directive may be addressed to

    def __call__(self, body: ReceivedBody, extracts: Extracts) -> None:
        if b"x-robots-tag" in body.head.lower():
            values = Headers(body.head).get_all("x-robots-tag")
            if said := directives_for(self.token, values) & _OPT_OUTS:
                raise TransferError(OPTED_OUT, f"its X-Robots-Tag says {min(said)}")
        with body.open() as file:
            try:
                extracts.image = _decode(file)
            except Exception as error:  # Pillow's parsers raise many kinds
                raise TransferError(UNEXPECTED_CONTENT, _describe(error, body)) from None


def require_pillow() -> None:
    if not find_spec("PIL"):
        raise ConfigError(f"--expect image needs Pillow: {install_command('pillow')}")


def _decode(file: IO[bytes]) -> ImageFacts:
    from PIL import Image

    with Image.open(file, formats=_readable_formats()) as image:
        after_header = file.tell()
        # Cameras write MPO, which is a JPEG with further pictures after it.
        format = "JPEG" if image.format == "MPO" else image.format or ""
        facts = ImageFacts(_EXTENSIONS[format], *image.size)
        # For a JPEG, this asks for an eighth of the size. All its data is still decoded.
        image.draft(None, (1, 1))
        image.load()
        if image.mode not in ("RGB", "L"):
            image.crop((0, 0, 1, 1)).convert("RGB")
        if not _has_end(file, format, after_header):
            raise ValueError("the file is cut off")
    return facts


@cache
def _readable_formats() -> list[str]:
    """Also sets Pillow up, once in each worker."""
    from PIL import Image

    # Pillow only warns of a bomb until it has twice the pixels that it deems safe.
    warnings.simplefilter("error", Image.DecompressionBombWarning)
    Image.init()
    return [name for name in _EXTENSIONS if name in Image.OPEN]


def _has_end(file: IO[bytes], format: str, after_header: int) -> bool:
    """Pillow stops at the last pixel of the first frame, and so would miss a later cut."""
    if format in _END_MARKS:
        file.seek(after_header)  # a thumbnail in the header has an end of its own
        return file.read().rfind(_END_MARKS[format]) >= 0
    return format != "GIF" or _gif_has_end(file)


def _gif_has_end(file: IO[bytes]) -> bool:
    """Follow its blocks by their lengths, which is far quicker than decoding each frame."""

    def skip_palette(flags: bytes) -> None:
        if flags and flags[0] & 0x80:
            file.read(3 << ((flags[0] & 7) + 1))

    file.seek(0)
    skip_palette(file.read(13)[10:])  # after the signature and the screen's description
    while (kind := file.read(1)) not in (_GIF_END, b""):
        if kind == _GIF_FRAME:
            skip_palette(file.read(9)[8:])
        if kind in (_GIF_FRAME, _GIF_EXTENSION):
            file.read(1)  # the frame's code size, or the extension's label
            while length := int.from_bytes(file.read(1), "big"):
                file.read(length)
    return kind == _GIF_END


def _describe(error: Exception, body: ReceivedBody) -> str:
    from PIL import Image, UnidentifiedImageError

    if not body.read(1):
        return "the body is empty"
    if isinstance(error, UnidentifiedImageError):
        return f"the body is no readable image (Content-Type: {body.content_type[:80] or 'none'})"
    if isinstance(error, Image.DecompressionBombWarning | Image.DecompressionBombError):
        return f"the image has over {Image.MAX_IMAGE_PIXELS:,} pixels"
    if isinstance(error, MemoryError):
        return "the image takes too much memory to decode"
    return f"the image is damaged: {str(error)[:200]}"
