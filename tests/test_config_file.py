import codecs
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mhs.config import SECTIONS, Config
from mhs.config.file import load_config
from mhs.errors import ConfigError
from mhs.http.urls import parse
from mhs.server.plugins import load_plugins
from mhs.settings import declared

INI = """\
# café
[server]
user_port = 3000
admin_port = 3001
[scheduler]
instance_min = 2
instance_max = 5
load = 25
"""
OLD = "# café\nAdmin: 3001\nUser: 3000\nInstancemin: 2\nInstancemax: 5\nLoad: 25 pps\n"
MEANING = Config(
    server=replace(Config().server, user_port=3000, admin_port=3001),
    scheduler=replace(Config().scheduler, instance_min=2, instance_max=5, load=25),
)
SAVED_AS = {
    "clean": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "bom and latin-1": lambda text: codecs.BOM_UTF8 + text.encode("latin-1"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16 and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be with bom": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "utf-16-le": lambda text: text.encode("utf-16-le"),
    "utf-16-be": lambda text: text.encode("utf-16-be"),
    "cp1252": lambda text: text.encode("cp1252"),
    "upper": lambda text: text.upper().encode(),
    "title": lambda text: text.title().encode(),
    "comments": lambda text: text.replace("\n", "  # a note = 1\n").encode(),
    "semicolons": lambda text: text.replace("\n", "\t; a note\n").encode(),
    "touching comments": lambda text: text.replace("\n", "#note\n").encode(),
    "touching semicolons": lambda text: text.replace("\n", "; note\n").encode(),
    "indented": lambda text: text.replace("\n", " \n\n    ").encode(),
    "no-break spaces": lambda text: text.replace(" ", "\xa0").encode(),
    "no last line end": lambda text: text.rstrip().encode(),
    "dashes": lambda text: text.replace("_", "-").encode(),
}


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("config") / "mhs.ini"

    def load(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_config(path)

    load.path = path
    return load


@pytest.mark.parametrize("text", [INI, OLD], ids=["ini", "1999"])
@pytest.mark.parametrize("how", SAVED_AS)
def test_a_file_means_the_same_however_it_was_saved(load, text, how):
    assert replace(load(SAVED_AS[how](text)), path="") == MEANING


def test_no_file_and_an_empty_one_mean_the_defaults(load):
    assert load_config() == replace(load(""), path="") == Config()


@pytest.mark.parametrize(
    ("written", "token"),
    [
        ("Ab#c;d%e=f", "Ab#c;d%e=f"),
        ("abc # a note", "abc"),
        ('"#abc" # a note', "#abc"),
        ("“abc”", "abc"),
        ("# none yet", ""),
    ],
)
def test_a_token_is_taken_as_written(load, written, token):
    assert load(f"[server]\ntoken = {written}").server.token == token


def test_a_comment_may_touch_a_list(load):
    assert load("[engine]\nno_proxy = a.test,b.test# ours").engine.no_proxy == ("a.test", "b.test")


def test_paths_count_from_the_file(load):
    load.path.with_name("ca.pem").touch()
    assert load("[engine]\nca_file = ca.pem").engine.ca_file == str(load.path.with_name("ca.pem"))


@pytest.mark.parametrize(
    ("url", "limits"),
    [
        ("http://slow.example.org/", (1, 0.5)),
        ("http://A.B.Example.org.:8080/", (4, 0.5)),
        ("http://example.org/", (9, 0)),
        ("http://www.bücher.test/", (0, 0)),
        ("http://web7.test/", (7, 0)),
        ("http://[2001:db8::1]:8080/", (6, 0)),
    ],
)
def test_host_sections(load, url, limits):
    config = load(
        "[engine]\nper_host = 9\n"
        "[host:slow.example.org]\nper_host = 1\n"
        "[Host: *.Example.org]\nper_host = 4\nper_host_rate = 0.5\n"
        "[host:*.Bücher.test]\nper_host = 0\n"
        "[host:web[0-9].test]\nper_host = 7\n"
        "[host:[2001:DB8:0::1]]\nper_host = 6\n"
    )
    assert config.host_limits(parse(url)[1].host) == (*limits, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[server]\nuser_prot = 1", "[server] unknown key 'user_prot'; did you mean 'user_port'?"),
        ("Instancemn: 2", "unknown key 'instancemn'; did you mean 'instancemin'?"),
        ("[sever]", "unknown section [sever]; did you mean 'server'?"),
        ("[DEFAULT]\nload = 1", "unknown section [default]"),
        ("[server]\nload = 1", "load belongs under [scheduler]"),
        ("retries = 1", "retries belongs under [engine]"),
        ("[server]\nuser_port = 70000", "user_port = '70000': expected a port from 0 to 65535"),
        ("Load: many", "load = 'many': expected a whole number"),
        ("[scheduler]\ninstance_min = 0", "expected more than 0"),
        ("[scheduler]\nheartbeat = 0", "expected at least 0.01 seconds"),
        ("[engine]\nmax_transfers = lots", "expected auto, or a whole number"),
        ("[engine]\nselector = epoll", "expected selectors2 or stdlib"),
        ("[engine]\nca_file = absent.pem", "no such file"),
        ("[engine]\nclient_key = mhs.ini", "client_key is set, but client_cert is not"),
        ("[engine]\negress_deny = 192.0.2.1;192.0.2.2", "expected addresses or networks"),
        ("[server]\nfrontends =", "expected at least one name"),
        ("[server]\nhost = 127.0.0.1:2000", "without a port"),
        ("Instancemin: 6\nInstancemax: 5", "instance_min (6) is above instance_max (5)"),
        ("User: 2001", "user_port and admin_port are both 2001"),
        ("Instancemin: 2\n[server]\ninstance_ports = 2100", "fewer ports than instance_min"),
        ("[server]\nhost = 0.0.0.0", "needs a token or trusted_networks"),
        ("[server]\nhost = ::", "needs a token or trusted_networks"),
        ("[server]\nhost = server.test", "needs a token or trusted_networks"),
        ("[server]\ntoken = #abc", "token reads as a comment: put it in quotes"),
        ("[server] token = abc", "unknown key"),
        ("[server]\n\nuser_port 1", "line 3: expected 'key = value'"),
        ("User: 1\nUSER: 2", "line 2: user is set twice"),
        ("User: 1\n[server]\nuser_port = 2", "user_port is set twice"),
        ("[engine]\n[Engine]", "line 2: [engine] appears twice"),
        ("[host:a.test]\nretries = 1", "unknown key 'retries'"),
        ("[host:a.test:80]", "expected one host or a pattern"),
        ("[host:a.test,b.test]", "expected one host or a pattern"),
        ("[host:http://a.test/]", "expected one host or a pattern"),
        ("[server]\nfrontends = lines", "unknown frontend 'lines' (known: "),
        ("[server]\nfrontends = absent:Thing", "No module named 'absent'"),
        ("[server]\nfrontends = os:getpid", "is not a subclass of mhs.frontend.Frontend"),
        ("[frontend:http]\nprot = 1", "[frontend:http] unknown key 'prot'; did you mean 'port'?"),
        ("User: 2002\n[server]\nfrontends = http", "are both 2002"),
        (b"\x7fELF\x02\x01\x01\0\0\0", "not a text file"),
        pytest.param(b"#" * (2 << 20), "larger than 1 MiB", id="huge"),
    ],
)
def test_a_mistake_is_named(load, text, message):
    with pytest.raises(ConfigError) as caught:
        load_plugins(load(text))
    assert str(caught.value).startswith(f"{load.path}: ")
    assert message in str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        "[server]\ntoken = hunter2 x",
        "[server]\ntoken hunter2",
        "[server]\ntoken hunter2==",
        "[server]\ntoken =\n  hunter2hunter2hunter2=",
        "[engine]\nproxy = gopher://me:hunter2@a.test",
        "[engine]\nproxy http://me:hunter2@a.test",
    ],
)
def test_no_message_holds_a_secret(load, text):
    with pytest.raises(ConfigError) as caught:
        load(text)
    assert "hunter2" not in str(caught.value)


def test_a_configs_repr_holds_no_secret(load):
    config = load("[server]\ntoken = hunter2\n[engine]\nproxy = http://me:hunter2@a.test")
    assert "hunter2" not in repr(config)


def test_another_wide_encoding_is_refused(load):
    with pytest.raises(ConfigError, match="not a text file in UTF-8, UTF-16 or Windows-1252"):
        load(OLD.encode("utf-32"))


_JUNK = st.text(max_size=6) | st.text("0159.,-:/*[]~#;%\"' \tseKié\x0b\x85", max_size=9)
_KEYS = [f"[{title}]\n{key} = " for title, section in SECTIONS.items() for key in declared(section)]
_OPENINGS = ["", "[", "[host:", "[frontend:", "Load: ", "per_host=", "=", *_KEYS]
_LINE = st.tuples(st.sampled_from(_OPENINGS), _JUNK, st.sampled_from(["", "", "]"])).map("".join)
_TEXT = st.lists(_LINE, max_size=3).map("\n".join)
_FILE = st.binary() | st.builds(str.encode, _TEXT, st.sampled_from(["utf-8", "utf-16"]))


@settings(max_examples=2 * settings.default.max_examples)
@given(st.sampled_from([b"", b"", codecs.BOM_UTF16_LE, codecs.BOM_UTF32_BE]), _FILE)
def test_any_bytes_give_a_config_or_one_line(load, opening, content):
    try:
        config = load(opening + content)
    except ConfigError as error:
        assert len(str(error).splitlines()) == 1
    else:
        assert isinstance(config.host_limits("a.test")[0], int)


def test_named_clients_as_people_write_them(load):
    config = load(
        "[server]\nhost = 0.0.0.0\n"
        "[ Client : Ana María ]\r\nToken = “a-b” # hers\r\nshare=2\r\nQuota-Bytes = 5 GB / day\r\n"
        "[client:bot]\ntoken = c\nquota_requests = 100/H ; for now\ndeny_hosts = A.test, *.b.test\n"
    )
    ana, bot = config.server.clients
    assert (ana.name, ana.token, ana.share) == ("Ana María", "a-b", 2)
    assert (ana.quota_bytes[:2], ana.quota_requests) == ((5 * 10**9, 86400), None)
    assert (bot.quota_requests[:2], bot.deny_hosts) == ((100, 3600), ("a.test", "*.b.test"))
    assert "a-b" not in repr(config)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *(
            (f"[server]\ntoken = {tokens}", "looks like a list: give each client a section")
            for tokens in ("one,two", "one, two", "one two", '["one", "two"]', "a:one;b:two")
        ),
        ("[client:a]\nshare = 2", "[client:a] needs a token"),
        ("[client:a]\ntoken = #one", "[client:a] token reads as a comment"),
        ("[client:a]\ntoken = sha256:one", "expected 64 hex digits"),
        ("[client:a]\ntoken = one\n[client:b]\ntoken = one", "has the same token as [client:a]"),
        ("[server]\ntoken = one\n[client:b]\ntoken = one", "has the same token as [server]"),
        ("[client:a]\ntoken = one\n[client:A]\ntoken = two", "[client:A] appears twice"),
        ("[client:mhs]\ntoken = one", "the server's own requests"),
        ("[client:<a>]\ntoken = one", "expected a name"),
        ("[client]\ntoken = one", "client:NAME"),
        ("[client:a]\ntoken = one\nshare = 0.5", "a whole number from 1 to 1000"),
        ("[client:a]\ntoken = one\nquota_requests = 100", "such as 10000/d"),
        ("[client:a]\ntoken = one\nquota_bytes = 0/d", "such as 5GB/d"),
        ("[engine]\nquota_bytes = 1GB/d", "belongs under [client:NAME]"),
    ],
)
def test_mistakes_about_clients_are_named_without_their_tokens(load, text, message):
    with pytest.raises(ConfigError) as caught:
        load(text)
    said = str(caught.value).partition("mhs.ini")[2] or str(caught.value)
    assert message in said
    assert not re.search(r"(?<!is )\b(one|two)\b", said)
