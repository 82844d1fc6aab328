"""Other programs that tests need. Without one a test skips, except in CI."""

import os
import shutil

import pytest

CHROMIUM = [
    "--disable-background-networking",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
# Loopback bypasses the proxy, and all else goes to a port that nothing listens on.
FIREFOX = {
    "network.proxy.type": 1,
    **{f"network.proxy.{kind}": "127.0.0.1" for kind in ("http", "ssl")},
    **{f"network.proxy.{kind}_port": 9 for kind in ("http", "ssl")},
    "network.proxy.failover_direct": False,
    "network.proxy.allow_bypass": False,
    "network.dns.disablePrefetch": True,
    "network.connectivity-service.enabled": False,
    "network.captive-portal-service.enabled": False,
}


def program(*names):
    """The first of these on the PATH."""
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    required = os.environ.get("FEDRNC_TEST_EVERYTHING")
    return (pytest.fail if required else pytest.skip)(f"no {names[0]} on the PATH")


def launch(playwright, name):
    if name == "firefox":
        if not (path := os.environ.get("FEDRNC_FIREFOX")):
            pytest.skip("FEDRNC_FIREFOX names no program")
        options = {"channel": "moz-firefox", "firefox_user_prefs": FIREFOX}
        return playwright.firefox.launch(executable_path=path, **options)
    path = program("chromium", "chromium-browser", "google-chrome")
    return playwright.chromium.launch(executable_path=path, args=CHROMIUM)
