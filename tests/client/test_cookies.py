"""Reading, setting and saving a session's cookies, in Python and on the commands."""

import subprocess
import sys

import pytest

import mhs
from mhs.config import LimitSettings
from mhs.engine.account import Account, ClientAccount
from mhs.http.cookie_file import read_cookies, write_cookies
from tests.client.test_remote import kill_instances
from tests.support import require

HOST = "127.0.0.1"
FILE = (
    "# Netscape HTTP Cookie File\n"
    "#HttpOnly_.example.org\tTRUE\t/a\tTRUE\t4102444800\tid\té\n"
    "example.org\tFALSE\t/\tFALSE\t0\tempty\t\n"
)
IN_FILE = [
    mhs.Cookie("id", "é", "example.org", "/a", True, True, True, 4102444800),
    mhs.Cookie("empty", "", "example.org"),
]


def sent(client, origin, **options):
    return client.fetch(origin.url("/echo"), **options).json()["headers"].get("cookie")


def test_cookies_are_read_set_and_removed(client, origin):
    client.fetch(origin.url("/set-cookie", a=1), cookies=True)
    assert (client.cookies(), sent(client, origin)) == ([mhs.Cookie("a", "1", HOST)], None)
    client.set_cookies([mhs.Cookie("b", "2", HOST), mhs.Cookie("c", "3", "example.org")])
    assert (sent(client, origin), sent(client, origin, cookies=False)) == ("a=1; b=2", None)
    client.set_cookies([mhs.Cookie("a", "", HOST, expires=0)])
    client.fetch(origin.url(header="Set-Cookie:b=; Max-Age=0"))
    assert ([cookie.name for cookie in client.cookies()], sent(client, origin)) == (["c"], None)


def test_a_file_is_loaded_and_saved(client, tmp_path):
    (tmp_path / "in").write_bytes(FILE.encode())
    client.load_cookies(tmp_path / "in")
    client.save_cookies(tmp_path / "out")
    assert (client.cookies(), (tmp_path / "out").read_bytes()) == (IN_FILE, FILE.encode())
    assert (tmp_path / "out").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_is_read(tmp_path, encoding):
    (tmp_path / "in").write_bytes(FILE.replace("\n", "\r\n").encode(encoding))
    assert read_cookies(tmp_path / "in") == IN_FILE


def test_a_file_in_another_format_is_refused_without_its_secret(tmp_path):
    (tmp_path / "in").write_bytes(b"id=secret\n")
    with pytest.raises(mhs.RequestError, match="line 1: expected the Netscape") as caught:
        read_cookies(tmp_path / "in")
    assert "id=secret" not in str(caught.value)


def test_odd_lines_are_read_or_named_and_stay_in_the_file(origin, tmp_path):
    lines = [
        "# From wget",
        f"{HOST}\tFALSE\t/\tFALSE\t0\tb\tsecret\twith a tab",
        f"{HOST}:1\tFALSE\t/\tFALSE\t0\ta\t0",
        f"{HOST}:{origin.port}\tFALSE\t/\tFALSE\t0\ta\t1",
    ]
    (jar := tmp_path / "jar").write_text("\n".join(lines))
    said = command("first", "--cookies", jar, origin.url("/set-cookie", c=3))
    assert origin.requests[0].headers["cookie"] == "a=1"
    assert b"line 2 is not used" in said and b"secret" not in said
    assert jar.read_text().splitlines()[1:] == [*lines, f"{HOST}\tFALSE\t/\tFALSE\t0\tc\t3"]


def test_a_full_file_keeps_its_own_cookies(tmp_path, caplog):
    own = [mhs.Cookie(f"a{n}", "1", HOST) for n in range(2999)]
    new = [mhs.Cookie(name, "1", HOST) for name in "bc"]
    write_cookies(tmp_path / "jar", own)
    write_cookies(tmp_path / "jar", own + new)
    assert read_cookies(tmp_path / "jar") == own + new[1:]
    assert "1 of the new cookies are not saved" in caplog.text


def test_curl_and_mhs_read_each_other_s_files(origin, tmp_path):
    require("curl")
    jar = tmp_path / "jar"
    write_cookies(jar, [mhs.Cookie("a", "1", HOST, http_only=True)])
    command = ["curl", "-s", "--noproxy", "*", "-b", jar, "-c", jar, origin.url("/set-cookie", b=2)]
    subprocess.run(command, check=True, capture_output=True)
    assert origin.requests[0].headers["cookie"] == "a=1"
    assert {(c.name, c.http_only) for c in read_cookies(jar)} == {("a", True), ("b", False)}


@pytest.mark.parametrize(
    "cookies",
    [
        [mhs.Cookie("a", "1\r\nHost: x", HOST)],
        [mhs.Cookie("a", "1", "http://example.org/")],
        [mhs.Cookie(f"a{n}", "1", HOST) for n in range(3001)],
        {"a": "1"},
    ],
)
def test_bad_cookies_are_refused(cookies):
    with mhs.embedded() as client, pytest.raises(mhs.RequestError):
        client.set_cookies(cookies)


def test_cookies_outlive_an_instance(connect, make_server, origin):
    server = make_server()
    client = connect(server)
    client.set_cookies([mhs.Cookie("a", "1", HOST)])
    client.fetch(origin.url("/set-cookie", b=2))
    kill_instances(server)
    assert sent(client, origin) == "a=1; b=2"


def test_all_instances_have_the_same_cookies(make_server, origin):
    server = make_server(scheduler={"instance_min": 2, "instance_max": 2})

    def until_both_are_busy():
        while sum(instance.pages > 0 for instance in server.report().instances) < 2:
            yield origin.url("/delay/0.05")

    with mhs.connect(port=server.user_port, instances=2) as client:
        list(client.fetch_all(until_both_are_busy(), 8))
        client.fetch(origin.url("/set-cookie", a=1), cookies=True)
        pages = client.fetch_all([origin.url("/echo")] * 8, cookies=True)
        assert {page.json()["headers"].get("cookie") for page in pages} == {"a=1"}


def test_a_jar_counts_against_max_memory_but_never_fills_its_client():
    whole = Account(LimitSettings(max_memory=1 << 20))
    account = ClientAccount(whole)
    assert (account.fit_cookies(900_000), whole.pinned_bytes) == (900_000, 900_000)
    assert (account.fit_cookies(2_000_000), account.full) == (900_000, False)
    account.close()
    assert whole.pinned_bytes == 0


def command(*words):
    done = subprocess.run([sys.executable, "-m", "mhs.cli.main", *words], capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.mark.parametrize("remote", [False, True])
def test_the_commands_share_a_cookie_file(origin, server, tmp_path, remote):
    options = ["--cookies", tmp_path / "jar", *["--server", server.address] * remote]
    command("first", *options, origin.url("/set-cookie", a=1))
    command("fetch", *options, "-o", tmp_path / "out", origin.url("/set-cookie", b=2))
    command("first", *options, origin.url())
    assert [r.headers.get("cookie") for r in origin.requests] == [None, "a=1", "a=1; b=2"]


@pytest.mark.parametrize("remote", [False, True])
def test_logins_outlast_thousands_of_collected_cookies(origin, server, tmp_path, remote):
    def flood(exchange):
        number = len(origin.requests)
        lines = "".join(f"Set-Cookie: c{number}-{n}=1; Path=/ads\r\n" for n in range(150))
        exchange.send(f"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n{lines}\r\n".encode())

    logins = [mhs.Cookie(f"login{n}", "1", HOST) for n in range(50)]
    write_cookies(jar := tmp_path / "jar", logins)
    urls = [origin.route(f"/flood/{n}", flood) for n in range(22)]
    options = ["--cookies", jar, *["--server", server.address] * remote]
    command("fetch", *options, "-j1", "-o", tmp_path / "out", *urls)
    saved = read_cookies(jar)
    assert (saved[:50], len(saved)) == (logins, 3000)
    assert origin.requests[-1].headers["cookie"].count("login") == 50


def test_the_option_needs_no_file(origin, tmp_path):
    urls = origin.url("/set-cookie", a=1), origin.url()
    command("fetch", "-j1", "-o", tmp_path, "--cookies", *urls)
    assert [r.headers.get("cookie") for r in origin.requests] == [None, "a=1"]
