"""Reading a config file as people really save it, in the ini format or that of 1999."""

import configparser
import os
import re
from dataclasses import replace
from typing import Any

from mhs import settings
from mhs.config.clients import ClientSettings
from mhs.config.hosts import host_pattern
from mhs.config.sections import SECTIONS, Config, EngineSettings, HostLimits, HostRule
from mhs.encoding import decode_file
from mhs.errors import ConfigError
from mhs.text import one_line, suggest

_LARGEST = 1 << 20
_TOP = "\x00top"  # the made-up section of the keys that stand before any header
_HOST_KEYS = HostLimits._fields
_PATHS = (
    settings.file,
    settings.file_or_folder,
    settings.output_file,
    settings.folder,
    settings.own_folder,
)
_QUOTES = {'"': '"', "'": "'", "“": "”", "‘": "’"}
_INVISIBLE = {0xFEFF: None, 0x200B: None, 0xA0: " ", 0x1A: None}
# A secret without its "=", or on a line of its own. As an unknown key, it would be quoted.
_STRAY_SECRET = re.compile(r"(token|proxy)\s+[^\s=:].*|(?=.*\d)[\w+/-]{16,}==?", re.IGNORECASE)

Sections = dict[str, dict[str, str]]


def load_config(path: str | os.PathLike[str] | None = None) -> Config:
    """The config in the file at `path`, or the defaults. Raises ConfigError."""
    if path is None:
        return Config()
    try:
        return _load(os.fspath(path))
    except ConfigError as error:
        raise ConfigError(one_line(str(error))) from None


def _load(name: str) -> Config:
    where = f"{name}: "
    sections = _split(_read(name), where)
    _place_old_keys(sections, where)
    parts: dict[str, Any] = {}
    hosts = []
    clients = []
    frontends = {}
    for title, values in sections.items():
        kind, _, detail = title.partition(":")
        here = f"{where}[{title}] "
        if title in SECTIONS:
            _check_placement(title, values, here)
            values = with_paths_beside(name, SECTIONS[title], values)
            parts[title] = SECTIONS[title](**settings.read_values(SECTIONS[title], values, here))
        elif kind == "host" and detail:
            hosts.append(_host_rule(detail, values, here))
        elif kind == "client" and detail:
            given = settings.read_values(ClientSettings, values, here)
            clients.append(ClientSettings(detail, **given))
        elif kind == "frontend" and detail:
            frontends[detail] = values
        else:
            named = (f"{kind}:{detail or 'NAME'}" for kind in ("frontend", "client"))
            known = [*SECTIONS, f"host:{detail or 'PATTERN'}", *named]
            raise ConfigError(f"{where}unknown section [{title[:80]}]{suggest(title, known)}")
    config = Config(**parts, hosts=tuple(hosts), frontend_sections=frontends, path=name)
    config = replace(config, server=replace(config.server, clients=tuple(clients)))
    config.check()
    return config


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(_LARGEST + 1)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    if len(data) > _LARGEST:
        raise ConfigError(f"{path}: larger than 1 MiB, so hardly a config file")
    text = decode_file(data)
    if text is None:
        raise ConfigError(f"{path}: not a text file in UTF-8, UTF-16 or Windows-1252")
    return text.translate(_INVISIBLE)


def _tidy(line: str) -> str:
    # To configparser, an indented line continues the value above. Nobody means that here.
    line = line.strip()
    header = re.fullmatch(r"\[(.*?)\]\s*([#;].*)?", line)
    if header:
        title = re.sub(r"\s*:\s*", ":", header[1].strip(), count=1)
        kind, colon, name = title.partition(":")
        is_client = kind.lower() == "client"  # whose name is shown as it was written
        return f"[{kind.lower()}{colon}{name if is_client else name.lower()}]"
    return "?" if _STRAY_SECRET.fullmatch(line) else line


def _split(text: str, where: str) -> Sections:
    parser = configparser.ConfigParser(interpolation=None, default_section="\x00default")
    parser.optionxform = lambda key: re.sub(r"[-\s]+", "_", key.lower())  # type: ignore[method-assign, assignment]
    parser.SECTCRE = re.compile(r"\[(?P<header>.+)\]$")  # or it would skip what follows the "]"
    lines = [f"[{_TOP}]", *map(_tidy, re.split(r"\r*\n|\r", text))]
    # The messages leave the line's text out, since it may hold a token.
    try:
        parser.read_file(lines)
    except configparser.DuplicateOptionError as error:
        number, problem = error.lineno, f"{error.option} is set twice"
    except configparser.DuplicateSectionError as error:
        number, problem = error.lineno, f"[{error.section}] appears twice"
    except configparser.ParsingError as error:
        number, problem = error.errors[0][0], "expected 'key = value' or '[section]'"
    else:
        for title in parser.sections():
            has_token = title == "server" or title.startswith("client:")
            if has_token and re.fullmatch(r"[#;]\S+", parser.get(title, "token", fallback="")):
                raise ConfigError(f"{where}[{title}] token reads as a comment: put it in quotes")
        return {
            title: {key: _bare(value) for key, value in parser[title].items()}
            for title in parser.sections()
        }
    raise ConfigError(f"{where}line {(number or 1) - 1}: {problem}")


def _bare(value: str) -> str:
    """A value without its trailing comment, and without quotes around it."""
    closing = _QUOTES.get(value[:1])
    quoted = closing and re.fullmatch(rf".(.*?){closing}\s*([#;].*)?", value)
    if quoted:
        return quoted[1]
    # A user agent may hold " ;" in brackets, but hardly does; a token may hold a bare "#".
    return re.split(r"(?:^|\s)[#;]", value)[0].strip()


def _place_old_keys(sections: Sections, where: str) -> None:
    aliases = {
        declaration["alias"].lower(): (title, key)
        for title, section in SECTIONS.items()
        for key, declaration in settings.declared(section).items()
        if declaration["alias"]
    }
    for name, value in sections.pop(_TOP).items():
        if name.replace("_", "") not in aliases:
            home = _home_of(name)
            if home:
                raise ConfigError(f"{where}{name} belongs under [{home}]")
            known = [*aliases, *(key for s in SECTIONS.values() for key in settings.declared(s))]
            raise ConfigError(f"{where}unknown key {name[:40]!r}{suggest(name, known)}")
        title, key = aliases[name.replace("_", "")]
        if key in sections.setdefault(title, {}):
            raise ConfigError(f"{where}{key} is set twice")
        sections[title][key] = value


def _home_of(key: str) -> str | None:
    sections = {**SECTIONS, "client:NAME": ClientSettings}
    return next((t for t, section in sections.items() if key in settings.declared(section)), None)


def _check_placement(title: str, values: dict[str, str], where: str) -> None:
    for key in values:
        home = _home_of(key)
        if home not in (None, title):
            raise ConfigError(f"{where}{key} belongs under [{home}]")


def with_paths_beside(path: str, section: Any, values: dict[str, str]) -> dict[str, str]:
    """Make relative paths count from the config file, wherever the server was started."""
    placed = dict(values)
    for key, declaration in settings.declared(section).items():
        if values.get(key) and declaration["read"] in _PATHS:
            placed[key] = os.path.join(os.path.dirname(path), os.path.expanduser(values[key]))
    return placed


def _host_rule(pattern: str, values: dict[str, str], where: str) -> HostRule:
    for key in values:
        if key not in _HOST_KEYS:
            raise ConfigError(f"{where}unknown key {key[:40]!r}{suggest(key, _HOST_KEYS)}")
    try:
        pattern = host_pattern(pattern)
    except ValueError:
        expected = "one host or a pattern like *.example.org, with no port"
        raise ConfigError(f"{where}expected {expected}") from None
    return HostRule(pattern, **settings.read_values(EngineSettings, values, where))
