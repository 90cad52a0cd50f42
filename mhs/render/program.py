"""Finding the browser, and the command line that keeps it off the network."""

import os
import shutil
from importlib.util import find_spec

from mhs.errors import ConfigError
from mhs.extras import install_command

_NAMES = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "chrome",
    "chrome-headless-shell",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
)

# Requests are taken from the browser before they reach its network code. These stop whatever else
# it may try, such as a WebSocket: all goes to a proxy, and no name resolves, not even the proxy's.
_NO_WAY_OUT = (
    "--proxy-server=http://nowhere.invalid:1",
    "--proxy-bypass-list=<-loopback>",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",  # the headless shell's spelling
    "--disable-quic",
)
_NO_BACKGROUND_WORK = (
    "--disable-background-networking",
    "--disable-breakpad",
    "--disable-client-side-phishing-detection",
    "--disable-component-extensions-with-background-pages",
    "--disable-component-update",
    "--disable-default-apps",
    "--disable-domain-reliability",
    "--disable-extensions",
    "--disable-field-trial-config",
    "--disable-sync",
    "--no-default-browser-check",
    "--no-first-run",
    "--password-store=basic",
    "--use-mock-keychain",
)
_FOR_TABS = (
    "--headless",
    "--remote-debugging-pipe",
    "--no-startup-window",
    "--enable-automation",
    "--block-new-web-contents",
    "--deny-permission-prompts",
    "--mute-audio",
    "--disable-gpu",
    "--disable-software-rasterizer",
    "--disable-dev-shm-usage",
    "--disable-background-timer-throttling",
    "--disable-backgrounding-occluded-windows",
    "--disable-renderer-backgrounding",
    "--disable-hang-monitor",
    # One process for a tab and all its frames, so a page can't start processes without bound.
    "--disable-site-isolation-trials",
)
_FEATURES_OFF = (
    # These would use the network.
    "AutofillServerCommunication",
    "DialMediaRouteProvider",
    "MediaRouter",
    "NetworkTimeServiceQuerying",
    "OptimizationHints",
    "Prerender2",
    "Translate",
    "WebRtcHideLocalIpsWithMdns",
    # This would ask for another URL than the page's.
    "HttpsUpgrades",
    # These cost a process, or much work, for each tab or page.
    "BackForwardCache",
    "InitialWebUI",
    "IsolateSandboxedIframes",
    "PaintHolding",
    "ProactivelySwapBrowsingInstance",
    "RenderDocument",
    "SpareRendererForSitePerProcess",
    "WebUIOmniboxAimPopup",
    "WebUIOmniboxPopup",
    "WebUIReloadButton",
)


def find_browser(given: str) -> str:
    """The program's path. Raises ConfigError if it or the extra is missing."""
    if not find_spec("psutil"):
        raise ConfigError(f"--render needs psutil: {install_command('psutil')}")
    names = [os.path.expanduser(given)] if given else _NAMES
    if path := next(filter(None, map(shutil.which, names)), None):
        return os.path.abspath(path)
    if given:
        raise ConfigError(f"--browser: {given} is no program; give the path of Chromium or Chrome")
    raise ConfigError(
        "--render needs Chromium or Chrome: install one, as with `apt install chromium`,"
        " or give its path with --browser"
    )


def browser_flags(profile: str, loads_everything: bool) -> list[str]:
    flags = [
        *_FOR_TABS,
        *_NO_WAY_OUT,
        *_NO_BACKGROUND_WORK,
        f"--disable-features={','.join(_FEATURES_OFF)}",
        f"--user-data-dir={profile}",
        f"--blink-settings={'lazyLoadEnabled' if loads_everything else 'imagesEnabled'}=false",
    ]
    return [*flags, "--no-sandbox"] if os.geteuid() == 0 else flags  # it can't run as root
