"""The settings: their values, and that the shipped file and the manual agree with them."""

import configparser
import fnmatch
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mhs import settings
from mhs.config import SECTIONS, ClientSettings, Config
from mhs.config.file import load_config
from mhs.config.hosts import PatternIndex
from mhs.errors import ConfigError
from mhs.server.plugins import load_plugins
from mhs.version import VERSION
from tests.support import ROOT

SHIPPED = ROOT / "conf/mhs.ini"


def _defaults():
    """{section: {key: the default's text}}, with the built-in frontends."""
    config = load_config(SHIPPED)
    server = replace(config.server, frontends=("line", "http", "proxy"))
    plugins = load_plugins(replace(config, server=server))
    sections = SECTIONS | {f"frontend:{p.name}": p.frontend.Settings for p in plugins}
    return {
        title: {key: facts["default"] for key, facts in settings.declared(section).items()}
        for title, section in sections.items()
    }


def test_the_shipped_file_has_every_key_with_its_default():
    parser = configparser.ConfigParser(interpolation=None)
    parser.read(SHIPPED)
    expected = _defaults()
    expected["server"]["frontends"] = "line, http"
    # Its default holds the version, so the file has an example only.
    del expected["engine"]["user_agent"]
    assert "\n# user_agent = " in SHIPPED.read_text()
    assert {title: dict(parser[title]) for title in parser.sections()} == expected


def test_the_shipped_file_means_the_defaults():
    config = load_config(SHIPPED)
    server = replace(config.server, frontends=("line",))
    assert replace(config, server=server, frontend_sections={}, path="") == Config()


def test_the_manual_has_every_key_with_its_default():
    manual = (ROOT / "docs/configuration.md").read_text().replace("mhs/VERSION", f"mhs/{VERSION}")
    documented = {
        title: dict(re.findall(r"^\| `(\w+)` \| (?:`(.*?)`|empty) \| \S", text, re.M))
        for title, text in re.findall(r"^## `\[(.*?)\]`\n(.*?)(?=^## |\Z)", manual, re.M | re.S)
        if not title.startswith("host:")
    }
    of_a_client = {
        key: facts["default"] for key, facts in settings.declared(ClientSettings).items()
    }
    assert documented == _defaults() | {"client:NAME": of_a_client}


@pytest.mark.parametrize("page", ["configuration.md", "security.md", "team.md"])
def test_the_manuals_examples_load(page, tmp_path):
    examples = re.findall(r"^```ini\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.M | re.S)
    assert examples
    for example in examples:
        (tmp_path / "mhs.ini").write_text(example)
        assert load_plugins(load_config(tmp_path / "mhs.ini"))


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("0", 0),
        ("4096", 4096),
        ("12 bytes", 12),
        ("1kB", 1000),
        ("1K", 1024),
        ("1.5 KiB", 1536),
        ("10mb", 10**7),
        ("1GiB", 1 << 30),
    ],
)
def test_sizes(text, size):
    assert settings.size(text) == size


@pytest.mark.parametrize(
    ("read", "text"),
    [
        *((settings.size, text) for text in ("", "-1", "1.5", "1,000", "1XB", "9" * 400)),
        *((settings.seconds, text) for text in ("", "-1", "nan", "inf", "0,5", "5ms", "1m")),
        *((settings.count, text) for text in ("", "1.0", "1,000", "١", "9" * 5000)),
        *((settings.port_range, text) for text in ("0-5", "9-8", "1-65536", "1-", "1,2")),
        (settings.networks, "10.0.0.0/33"),
        (settings.boolean, "maybe"),
    ],
    ids=lambda value: getattr(value, "__name__", None) or value[:10],
)
def test_a_reader_says_what_it_expected(read, text):
    with pytest.raises(ValueError, match=r"^expected "):
        read(text)


def test_python_values_override_engine_and_limits():
    values = {"retries": 2, "cookies": True, "no_proxy": ["a", "b"], "max_line": "1KiB"}
    config = Config().overridden(values | {"timeout": None})
    engine = replace(Config().engine, retries=2, cookies=True, no_proxy=("a", "b"))
    assert (config.engine, config.limits.max_line) == (engine, 1024)
    with pytest.raises(ConfigError, match="did you mean 'retries'"):
        Config().overridden({"retrys": 2})


def spelled_from(*pieces):
    return st.lists(st.sampled_from(pieces), min_size=1, max_size=5).map("".join)


@given(
    st.lists(spelled_from("a", "b", ".", ".a", "*", "?", "[ab]", "[!a]", "[.]"), min_size=20),
    st.lists(spelled_from("a", "b", ".", ".a"), min_size=20),
)
def test_the_index_of_host_patterns_finds_what_trying_each_finds(patterns, hosts):
    index = PatternIndex(patterns)
    for host in hosts:
        expected = [n for n, pattern in enumerate(patterns) if fnmatch.fnmatchcase(host, pattern)]
        assert index.matches(host) == expected
