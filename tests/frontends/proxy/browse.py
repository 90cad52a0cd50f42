"""Run in a network namespace: Chromium loads a page through the proxy, and this prints its text."""

import os
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.frontends.proxy.rig import ProxyRig, sections, switch_and_echo
from tests.support import Authority, Origin, Server, require
from tests.support.helpers import PATIENCE
from tests.support.names import NameServer

PAGE = """<!doctype html><body><script type=module>
const greeting = (url) => new Promise((resolve) => {
  const socket = new WebSocket(url)
  socket.onmessage = (event) => resolve(event.data)
  socket.onerror = () => resolve('failed')
})
const posted = await (await fetch('/echo', {method: 'POST', body: 'posted'})).json()
const packed = await (await fetch('/text?body=packed&encoding=br')).text()
const denied = await fetch(`https://denied.test:${location.port}/text`, {mode: 'no-cors'})
  .then(() => 'reached', () => 'denied')
const greeted = await greeting(`wss://${location.host}/chat?greeting=greeted`)
document.body.innerHTML = `<p>${posted.body} ${packed} ${denied} ${greeted}</p>`
</script>"""
QUIET = ["--disable-background-networking", "--disable-component-update", "--no-pings"]


def main(folder, intercept):
    authority = Authority(folder)
    with (
        NameServer() as names,
        Origin(tls=authority.server_context(["site.test", "denied.test"])) as origin,
    ):
        origin.page("/", PAGE, headers={"Content-Type": "text/html"})
        origin.route("/chat", switch_and_echo)
        engine = {"dns_servers": names.address, "allow_hosts": "site.test"}
        config = sections(
            authority.ca_file, {"intercept": intercept}, engine=engine, server={"token": "t0ken"}
        )
        with Server(folder, config) as server, sync_playwright() as playwright:
            rig = ProxyRig(server)
            trust(folder, rig.ca_file if intercept == "yes" else authority.ca_file)
            browser = playwright.chromium.launch(
                executable_path=require("chromium"),
                args=QUIET,
                env=os.environ | {"HOME": str(folder)},
                proxy={"server": rig.url, "username": "browser", "password": "t0ken"},
            )
            page = browser.new_page()
            page.set_default_timeout(PATIENCE * 1000)
            page.on("console", lambda message: print(message.text, file=sys.stderr))
            page.on("pageerror", lambda error: print(error, file=sys.stderr))
            page.goto(origin.url("/redirect", host="site.test", to="/"))
            print(page.inner_text("p"))
            browser.close()
            rig.logged(client="browser", host="denied.test", error="blocked")


def trust(home, ca_file):
    """In a certificate store of this browser's own."""
    store = home / ".pki/nssdb"
    store.mkdir(parents=True)
    certutil = [require("certutil"), "-d", f"sql:{store}"]
    subprocess.run([*certutil, "-N", "--empty-password"], check=True)
    subprocess.run([*certutil, "-A", "-t", "C,,", "-n", "test", "-i", ca_file], check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
