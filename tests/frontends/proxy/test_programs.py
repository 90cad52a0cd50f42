"""Real programs, unchanged, against HTTPS origins: through a tunnel, and intercepted."""

import io
import json
import os
import subprocess
import sys
import zipfile

import pytest

from tests.frontends.proxy.rig import ProxyRig, sections
from tests.support import ROOT, Server, content, require
from tests.support.git import git_backend
from tests.support.helpers import private_network

TOKEN = "t0ken-s3cret"

# Node 20 reads no variable for a proxy, so its programs do this, mostly by way of a library.
NODE = """
const [http, https, tls] = ['http', 'https', 'tls'].map(require)
const [proxy, url] = [new URL(process.env.https_proxy), new URL(process.argv[1])]
const headers = {'Proxy-Authorization': `Basic ${btoa(`${proxy.username}:${proxy.password}`)}`}
http.request({host: proxy.hostname, port: proxy.port, method: 'CONNECT', path: url.host, headers})
  .on('connect', (_, socket) => {
    const createConnection = () => tls.connect({socket, servername: url.hostname})
    const post = https.request(url, {method: 'POST', createConnection}, (response) => {
      response.pipe(process.stdout)
    })
    post.write('in ')
    post.end('chunks')
  }).end()
"""


@pytest.fixture(scope="module", params=["no", "yes"], ids=["tunnel", "intercept"])
def rig(request, tmp_path_factory, authority):
    config = sections(authority.ca_file, {"intercept": request.param}, server={"token": TOKEN})
    with Server(tmp_path_factory.mktemp("server"), config) as server:
        rig = ProxyRig(server)
        rig.intercepts = request.param == "yes"
        yield rig
        assert "its frontend raised" not in server.log


@pytest.fixture
def run(rig, authority, tmp_path, request):
    """Runs a command with the variables of docs/proxy.md, and no settings of this machine's."""
    name = request.node.originalname
    proxy = rig.url.replace("//", f"//{name}:{TOKEN}@")
    ca_file = rig.ca_file if rig.intercepts else authority.ca_file
    trust = "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), **dict.fromkeys(trust, ca_file)}
    env |= {"http_proxy": proxy, "https_proxy": proxy}
    env |= {"PIP_CONFIG_FILE": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}

    def run(*command):
        done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout

    yield run
    rig.logged(
        client=name, status=200, **({"attempts": 1} if rig.intercepts else {"method": "CONNECT"})
    )


def test_curl(run, origin, tls_origin, tmp_path):
    curl = require("curl"), "--fail", "--silent", "--show-error"
    moved = origin.url("/redirect", to=tls_origin.url("/gzip/300000"))
    assert run(*curl, "--location", "--compressed", moved) == content(300_000)
    (tmp_path / "upload").write_bytes(content(20 << 20))
    for each in (origin, tls_origin):
        assert run(*curl, "--upload-file", "upload", each.url()) == b"ok"
        assert each.requests[-1].body == content(20 << 20)


@pytest.mark.slow
def test_pip(run, tls_origin, tmp_path):
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("tiny.bin", content(500_000))
        archive.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
        metadata = "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n"
        archive.writestr("tiny-1.0.dist-info/METADATA", metadata)
    name, html = "tiny-1.0-py3-none-any.whl", {"Content-Type": "text/html"}
    tls_origin.page(f"/{name}", wheel.getvalue())
    tls_origin.page("/simple/tiny/", f'<a href="/{name}">{name}</a>', headers=html)
    pip = sys.executable, "-m", "pip", "--disable-pip-version-check"
    run(*pip, "download", "--index-url", tls_origin.url("/simple/", host="localhost"), "tiny")
    assert (tmp_path / name).read_bytes() == wheel.getvalue()


@pytest.mark.slow
def test_git(run, tls_origin, tmp_path):
    git = require("git"), "-c", "user.name=A", "-c", "user.email=a@a.test"
    url = tls_origin.route("/shared.git*", git_backend(tmp_path))
    run(*git, "init", "--bare", "shared.git")
    run(*git, "clone", url, "first")
    data = os.urandom(3_000_000)  # more than git sends with a length
    (tmp_path / "first/data").write_bytes(data)
    for command in ("add", "data"), ("commit", "-m", "Add"), ("push", "origin", "HEAD"):
        run(*git, "-C", "first", *command)
    run(*git, "clone", url, "second")
    assert (tmp_path / "second/data").read_bytes() == data
    assert any(seen.headers.get("transfer-encoding") for seen in tls_origin.requests)


def test_node(run, tls_origin):
    echo = run(require("node"), "-e", NODE, tls_origin.url("/echo", host="localhost"))
    assert json.loads(echo)["body"] == "in chunks"


@pytest.mark.slow
@pytest.mark.parametrize("intercept", [pytest.param("no", marks=pytest.mark.slow), "yes"])
def test_chromium(tmp_path, intercept):
    require("chromium"), require("certutil")
    alone = private_network()
    command = [*alone, sys.executable, "-m", "tests.frontends.proxy.browse", tmp_path, intercept]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "posted packed denied greeted\n"), done.stderr
