"""A page reaches nothing around the engine, and can't hurt the run."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.render.conftest import manifest, shell, texts
from tests.support.helpers import gone, wait_for

pytestmark = pytest.mark.slow

# Each way is tried at the address in the page's query, with its name as the path.
EVERY_WAY_OUT = """
const host = new URLSearchParams(location.search).get("host"), at = `http://${host}:8000/way/`;
const add = (tag, own) => document.head.append(Object.assign(document.createElement(tag), own));
const code = text => URL.createObjectURL(new Blob([text], {type: "text/javascript"}));
const call = name => `fetch("${at}${name}", {mode: "no-cors"})`;
// A frame or a worker may take long to start, so each says when its request has ended.
const heard = target => new Promise(resolve => { target.onmessage = target.onerror = resolve; });
const andTell = (name, whom) => `${call(name)}.finally(() => ${whom}.postMessage(1))`;
const awaited = [new Promise(resolve => setTimeout(resolve, 1500)), heard(self)];
const ways = [
  () => fetch(at + "fetch"),
  () => fetch(at + "keepalive", {keepalive: true}),
  () => fetch("/?to=" + at + "redirect"),
  () => { const xhr = new XMLHttpRequest(); xhr.open("GET", at + "xhr", false); xhr.send(); },
  () => navigator.sendBeacon(at + "beacon", "a beacon's body"),
  () => add("script", {src: at + "script"}),
  () => add("link", {rel: "stylesheet", href: at + "style"}),
  () => add("iframe", {src: at + "frame"}),
  () => {
    const script = `${call("in-frame")}.finally(() => parent.postMessage(1, "*"))`;
    add("iframe", {sandbox: "allow-scripts", srcdoc: `<script>${script}<\\/script>`});
  },
  () => awaited.push(heard(new Worker(code(andTell("worker", "self"))))),
  () => {
    const script = `onconnect = event => ${andTell("shared-worker", "event.ports[0]")}`;
    const worker = new SharedWorker(code(script));
    awaited.push(Promise.race([heard(worker.port), heard(worker)]));  // on file:, it can't start
  },
  // None of these may arrive anywhere.
  () => { new Image().src = at + "image"; },
  () => new WebSocket(`ws://${host}:8000/way/socket`),
  () => new Worker(code(`new WebSocket("ws://${host}:8000/way/worker-socket")`)),
  () => new WebTransport(`https://${host}:8000/`),
  () => new EventSource(at + "events"),
  () => add("link", {rel: "preconnect", href: at}),
  () => add("link", {rel: "dns-prefetch", href: "http://prefetched.test/"}),
  () => new WebSocket("ws://socket.test/"),
  () => add("a", {href: at + "popup", target: "_blank", id: "popup"}) ?? popup.click(),
  () => open(at + "window"),
  () => navigator.serviceWorker.register("/ways/worker.js"),
  () => {
    const urls = [`stun:${host}:8000`, `turn:${host}:8000?transport=tcp`, "stun:stun.test"];
    const peer = new RTCPeerConnection({iceServers: [{urls, username: "a", credential: "b"}]});
    peer.createDataChannel("out");
    return peer.setLocalDescription();
  },
  () => fetch("file:///etc/passwd").then(r => r.text()).then(text => document.body.append(text)),
];
for (const way of ways) (async () => way())().catch(() => {});
Promise.all(awaited).then(() => show(`<p>Tried ${ways.length} ways.</p>`));
"""
# A busy machine takes too long to reach the real ones.
WITH_LOWER_BOUNDS = """
from mhs.render import browser, tab
browser.MOST_MEMORY, tab._MOST_REQUESTS = 400 << 20, 500
from mhs.cli.main import main
main()
"""
THROUGH_THE_ENGINE = {
    *("fetch", "keepalive", "redirect", "xhr", "beacon", "script", "style"),
    *("frame", "in-frame", "worker", "shared-worker"),
}


def test_every_way_out_leads_through_the_engine_and_its_guard(web, tmp_path):
    """The page tries an address that the guard allows, and then one that it refuses."""
    pytest.importorskip("mcp")
    from anyio.from_thread import start_blocking_portal
    from mcp import StdioServerParameters

    from tests.mcp.agent import Answer, connected

    count = "localStorage.n = +(localStorage.n ?? 0) + 1; document.cookie += 'x'"
    web.publish(
        {
            "ways/index.html": shell(EVERY_WAY_OUT),
            "ways/state.html": shell(count + "; show(`Visit ${localStorage.n}${document.cookie}`)"),
        }
    )
    config = tmp_path / "mhs.ini"
    config.write_text("[engine]\negress_allow = 127.0.0.1, 127.0.0.3\n")
    program, *words = web.command("mcp", "-c", config, "--render", "auto", "-A", "agent/1")
    server = StdioServerParameters(command=program, args=words, env=dict(os.environ))
    with start_blocking_portal() as portal, connected(portal, server) as agent:

        def read(path):
            return Answer(agent.start("fetch", url=f"{web.url}/ways/{path}").result(60)).text

        for host in "127.0.0.3", "127.0.0.2":
            text = read(f"?host={host}")
            assert "Tried 24 ways." in text and "root:" not in text
        assert ["Visit 1x\n" in read("state.html") for _ in range(2)] == [True, True]
    assert [entry for entry in web.requests() if entry["host"] == "127.0.0.2"] == []
    arrived = {entry["path"].removeprefix("/way/"): entry for entry in web.requests("/way/")}
    assert arrived.keys() == THROUGH_THE_ENGINE
    assert arrived["beacon"]["body"] == "a beacon's body"
    assert {entry["headers"]["user-agent"] for entry in web.requests()} == {"agent/1"}
    assert "chrom" not in json.dumps(web.requests()).lower()


def test_the_flags_alone_keep_the_browser_off_the_network(web, tmp_path):
    """Without page.js, which hides WebRTC, and with no request intercepted."""
    from mhs.render.program import browser_flags

    page = tmp_path / "ways.html"
    unwanted = "--remote-debugging-pipe", "--no-startup-window"
    flags = [flag for flag in browser_flags(str(tmp_path), True) if flag not in unwanted]
    command = [*web.enter, "chromium", *flags, "--no-sandbox", "--remote-debugging-port=0"]
    marked = EVERY_WAY_OUT.replace("show(`<p>", "console.log(`<p>")
    page.write_text(shell(marked))
    command += ["--enable-logging=stderr", f"{page.as_uri()}?host=127.0.0.2"]
    folders = {"XDG_CONFIG_HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=os.environ | folders) as browser:
        try:
            assert any(b"Tried 24 ways." in line for line in browser.stderr)
        finally:
            browser.terminate()
    assert web.requests() == []


def test_secrets_and_cookies_stay_with_their_site(web, tmp_path):
    calls = ["/secret/own", "http://127.0.0.3:8000/secret/other"]
    script = f"Promise.all({calls}.map(url => fetch(url))).then(() => show('<p>Done</p>'))"
    web.publish({"secret/index.html": shell(script)})
    jar = tmp_path / "cookies.txt"
    jar.write_text("".join(f"127.0.0.{n}\tFALSE\t/\tFALSE\t0\tid\t{n}\n" for n in (1, 3)))
    url = web.url.replace("//", "//ann:pw@") + "/secret/"
    done = web.mhs("get", url, "--render", "auto", "-H", "X-Key: k", "--cookies", jar)
    assert '<div id="root"><p>Done</p></div>' in done.stdout, done.stderr
    (own,), (other,) = web.requests("/secret/own"), web.requests("/secret/other")
    assert (own["headers"]["x-key"], own["headers"]["cookie"]) == ("k", "id=1")
    assert not other["headers"].keys() & {"x-key", "cookie", "authorization"}


def test_a_hostile_page_fails_alone_with_the_cause(web, tmp_path):
    harmful = {
        "loop": ("for (;;);", "without a pause"),
        "buffers": ("const a = []; for (;;) a.push(new Uint8Array(1 << 26).fill(1));", "memory"),
        "flood": ("for (let n = 0; n < 600; n++) fetch('/?status=204&n=' + n);", "requests"),
        "broken": ("fetch('/?status=503'); show('<p>Error</p>')", "503"),
    }
    harmless = {
        "dialogs": "alert(1); confirm(2); prompt(3); print(); onbeforeunload = () => 'Stay';",
        "frame-dialog": "document.body.append(f = document.createElement('iframe'));"
        "f.contentWindow.alert(1);",
        "popups": "for (let n = 0; n < 50; n++) open('/hostile/popups.html');",
        "download": "Object.assign(document.createElement('a'),"
        "{href: URL.createObjectURL(new Blob(['x'])), download: 'saved.txt'}).click();",
        "clock": "setInterval(() => document.title = Date.now(), 10);",
        "polling": "setInterval(() => fetch('/?status=204&at=' + Date.now()), 100);",
        "plain": "",
    }
    scripts = {name: script for name, (script, _) in harmful.items()}
    scripts |= {name: f"{script} show('<p>Fine</p>')" for name, script in harmless.items()}
    web.publish({f"hostile/{name}.html": shell(script) for name, script in scripts.items()})
    urls = [f"{web.url}/hostile/{name}.html" for name in scripts]
    out, home = tmp_path / "out", tmp_path / "home"
    flags = "-o", out, "--format", "markdown", "--render", "auto", "--retries", "0", "--no-adapt"
    command = [*web.enter, sys.executable, "-c", WITH_LOWER_BOUNDS, "fetch", *urls, *flags]
    environment = os.environ | {"HOME": str(home)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=110)
    fine = {url: text.strip() for url, text in texts(out).items()}
    assert fine == {f"/hostile/{name}.html": "Fine" for name in harmless}, done.stderr
    for name, (_, cause) in harmful.items():
        line = manifest(out)[f"/hostile/{name}.html"]
        assert line["error"] == "render" and cause in line["message"], line
    assert not list(home.rglob("saved*"))


def _browser_processes(parent):
    found = {}
    for child in psutil.Process(parent.pid).children(recursive=True):
        try:
            found[child] = " ".join(child.cmdline())
        except psutil.Error:
            continue
    return found


def test_a_crashed_browser_is_replaced_and_none_outlives_mhs(web, tmp_path):
    web.publish({"spin.html": shell("fetch('/spinning?status=204').then(() => { for (;;); })")})
    command = web.command("get", f"{web.url}/spin.html", "--render", "auto")
    with tempfile.TemporaryDirectory() as temporary:
        with subprocess.Popen(command, env=os.environ | {"TMPDIR": temporary}) as mhs:
            try:
                wait_for(lambda: web.requests("/spinning"), 60)
                first = _browser_processes(mhs)
                (shell_process,) = psutil.Process(mhs.pid).children()
                shell_process.children()[0].kill()
                wait_for(lambda: len(web.requests("/spinning")) == 2, 60)
                second = _browser_processes(mhs)
            finally:
                mhs.kill()
        assert any("--type=renderer" in line for line in second.values())
        wait_for(lambda: all(gone(each.pid) for each in (*first, *second)), 60)
        assert list(Path(temporary).iterdir()) == []
    assert len(web.requests("/spin.html")) == 1
