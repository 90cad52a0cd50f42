"""Real programs, unchanged: fenced in and recorded, and then replayed with their origin stopped."""

import io
import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.run.conftest import curl, python
from tests.support import content, require
from tests.support.git import git_backend

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("namespaces")]

LIBRARIES = """
import boto3, httpx, requests, sys, urllib.request
url, endpoint, secret = sys.argv[1:]
print(requests.get(url).text, httpx.get(url).text, urllib.request.urlopen(url).read().decode())
keys = {"aws_access_key_id": secret, "aws_secret_access_key": secret, "region_name": "local"}
s3 = boto3.client("s3", endpoint_url=endpoint, **keys)
print(s3.get_object(Bucket="text", Key="a")["Body"].read().decode())
"""
# Before 22.21, Node reads no variable for a proxy, so this does what `fetch` does from then on.
NODE = """
const [http, https, tls] = ['http', 'https', 'tls'].map(require)
const [proxy, url] = [new URL(process.env.HTTPS_PROXY), new URL(process.argv[1])]
if (process.env.NODE_USE_ENV_PROXY !== '1') process.exit(1)
if (process.allowedNodeEnvironmentFlags.has('--use-env-proxy'))
  fetch(url).then((response) => response.text()).then((text) => process.stdout.write(text))
else
  http.request({host: proxy.hostname, port: proxy.port, method: 'CONNECT', path: url.host})
    .on('connect', (_, socket) => {
      const createConnection = () => tls.connect({socket, host: url.hostname})
      https.get(url, {createConnection}, (response) => response.pipe(process.stdout))
    }).end()
"""


@pytest.fixture
def twice(run, site):
    """Yields each run's output. The folder `out` is removed between the two."""

    def twice(*words):
        yield run("--allow", site.host, "--record", "tape", *words).stdout
        site.stop()
        shutil.rmtree(run.folder / "out", ignore_errors=True)
        yield run("--replay", "tape", *words).stdout

    return twice


def test_curl(twice, run, site):
    (run.folder / "upload").write_bytes(content(20 << 20))
    moved = site.url("/redirect", to="/gzip/300000")
    words = curl("-L", "--compressed", moved, "--next", "-T", "upload", site.url())
    assert list(twice(*words)) == [content(300_000) + b"ok"] * 2
    assert site.requests[-1].body == content(20 << 20)
    (run.folder / "upload").write_bytes(content(20 << 20, seed=1))
    assert "with another body" in run("--replay", "tape", *words, status=1).stderr


def test_wget(twice, run, site):
    (run.folder / ".wgetrc").write_text("user_agent = mine")
    assert list(twice("--", require("wget"), "-qO-", site.url())) == [b"ok"] * 2
    assert site.requests[0].headers["user-agent"] == "mine"


@pytest.mark.parametrize("program", ["pip", "uv"])
def test_installers(twice, run, site, program):
    wheel, info = io.BytesIO(), "tiny-1.0.dist-info"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("tiny.bin", content(500_000))
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        archive.writestr(f"{info}/RECORD", "")
    name, html = "tiny-1.0-py3-none-any.whl", {"Content-Type": "text/html"}
    site.page(f"/{name}", wheel.getvalue())
    site.page("/simple/tiny/", f'<a href="/{name}">{name}</a>', headers=html)
    words = sys.executable, "-m", "pip", "download", "--disable-pip-version-check", "-d", "out"
    file, expected = name, wheel.getvalue()
    if program == "uv":
        words = require("uv"), "pip", "install", "--no-config", "-p", sys.executable, "--target=out"
        file, expected = "tiny.bin", content(500_000)
    for _ in twice("--", *words, "--no-cache-dir", "--index-url", site.url("/simple/"), "tiny"):
        assert (run.folder / "out" / file).read_bytes() == expected


def test_git(twice, run, site):
    git = require("git"), "-c", "user.name=A", "-c", "user.email=a@a.test"
    url, data = site.route("/shared.git*", git_backend(run.folder)), os.urandom(3_000_000)
    (run.folder / "data").write_bytes(data)
    for words in ("init --bare shared.git", "init", "add data", "commit -m Add"):
        subprocess.run([*git, *words.split()], cwd=run.folder, env=run.env, check=True)
    for _ in twice("--", "sh", "-c", f"git push {url} HEAD && git clone {url} out"):
        assert (run.folder / "out/data").read_bytes() == data


def test_npm(twice, site):
    versions = {"1.2.3": {"name": "tiny", "version": "1.2.3"}}
    site.page("/tiny", json.dumps({"dist-tags": {"latest": "1.2.3"}, "versions": versions}))
    flags = "--registry", site.url("/"), "--cache", "out", "--no-update-notifier"
    flags += ("--fetch-retries=0",)
    assert list(twice("--", require("npm"), "view", "tiny", "version", *flags)) == [b"1.2.3\n"] * 2


def test_node(twice, site):
    assert list(twice("--", require("node"), "-e", NODE, site.url())) == [b"ok"] * 2


def test_pythons_libraries(twice, run, site):
    words = python(LIBRARIES, site.url(), site.url(""), "hunter2")
    assert list(twice(*words)) == [b"ok ok ok\nok\n"] * 2
    assert "hunter2" in site.requests[-1].headers["authorization"]
    assert b"hunter2" not in (run.folder / "tape").read_bytes()
