"""`.mhsignore`: a pattern on each line, for what a check is to skip."""

import os
import re
from collections.abc import Iterable, Iterator

from mhs.encoding import decode_file
from mhs.errors import ConfigError

NAME = ".mhsignore"
_COMMENT = re.compile(r"(?:^|\s)#.*")


def ignore_patterns(folders: Iterable[str]) -> list[re.Pattern[str]]:
    """Those of the files that these folders have. Raises ConfigError."""
    paths = dict.fromkeys(os.path.join(os.path.realpath(folder), NAME) for folder in folders)
    return [pattern for path in paths if os.path.isfile(path) for pattern in _read(path)]


def _read(path: str) -> Iterator[re.Pattern[str]]:
    if not os.path.realpath(path).startswith(os.path.join(os.path.dirname(path), "")):
        raise ConfigError(f"{path} is a symbolic link that leads out of its folder")
    try:
        with open(path, "rb") as file:
            text = decode_file(file.read())
    except OSError as error:
        raise ConfigError(f"can't read {path}: {error.strerror}") from None
    if text is None:
        raise ConfigError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252")
    for number, line in enumerate(text.splitlines(), 1):
        if not (pattern := _COMMENT.sub("", line).strip()):
            continue
        # People paste URLs, whose "?" and "(" are not meant as a regular expression's.
        yield re.compile(re.escape(pattern))
        try:
            yield re.compile(pattern)
        except re.error as error:
            if not pattern.startswith(("http://", "https://")):
                raise ConfigError(
                    f"{path}, line {number}: expected a regular expression,"
                    rf" such as \.pdf$ ({error})"
                ) from None
