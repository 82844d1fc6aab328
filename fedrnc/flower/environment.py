"""The environment in which Flower's programs and Ray call nobody."""

import os
import site
import sysconfig
from pathlib import Path
from urllib.request import getproxies

from fedrnc.base import folders

QUIET = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}
# A SuperLink drops an upload after 180 s without a whole piece, and two go at once.
# Flower's pieces of 5 MiB thus need 0.5 Mbit/s, and these 0.1.
PIECES = {"FLWR_PRIVATE_MAX_ARRAY_CHUNK_SIZE": str(2**20)}
PROXY_SCHEMES = ("http", "https", "socks5", "socks5h")  # all that httpx accepts
WORKDIR = "workdir"  # a file in Flower's home, which names the server's own folder
LONGEST_RAY_FOLDER = 35  # bytes: Ray adds 68, and a socket's path may have 103


def quiet_environment() -> dict[str, str]:
    """Our environment, with Flower's programs on the path and their calls home off."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    ours = {"PATH": path, "PYTHONUNBUFFERED": "1", **usable_proxies()}
    # NumPy and SciPy would each start a thread per core, beside PyTorch's `threads`.
    return {"OPENBLAS_NUM_THREADS": "1", **PIECES, **os.environ, **QUIET, **ours}


def flower_home() -> Path:
    """Return the folder of Flower's configuration, which is a server's state."""
    return Path(os.environ.get("FLWR_HOME") or Path.home() / ".flwr")


def server_workdir() -> Path | None:
    """Return the working folder of the `fedrnc server` whose state is Flower's home."""
    path = flower_home() / WORKDIR
    return Path(os.fsdecode(path.read_bytes())) if path.exists() else None


def usable_proxies() -> dict[str, str]:
    """The variables that keep loopback clear of the user's proxies, and mend those.

    httpx fails on a kind of proxy that it does not know, even if it need not use it.
    """
    proxies = getproxies()
    direct = proxies.get("no", "localhost")
    mended = {"no_proxy": direct if direct == "*" else f"{direct},127.0.0.1"}
    for kind in ("http", "https", "all"):
        scheme, found, address = proxies.get(kind, "").partition("://")
        if found and scheme.lower() not in PROXY_SCHEMES:
            usable = f"socks5://{address}" if scheme.lower() == "socks" else ""
            mended[f"{kind}_proxy"] = usable  # it overrides the name in capitals
    return mended


def ray_folder() -> dict[str, str]:
    """The variable that moves Ray's files, if its sockets' paths would be too long."""
    folder = os.environ.get("RAY_TMPDIR", os.environ.get("TMPDIR", ""))
    fits = os.name == "nt" or len(os.fsencode(folder)) <= LONGEST_RAY_FOLDER
    return {} if fits else {"RAY_TMPDIR": "/tmp"}


def private_environment(home: Path) -> dict[str, str]:
    """A quiet environment for a Flower of our own, outside the user's home."""
    # Without this file in its home, Ray asks cloud metadata addresses where it runs.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    defaults = {
        **{variable: str(folders.home(variable)) for variable in folders.HOMES},
        "RAY_DEDUP_LOGS": "0",  # it would fold the sites' lines of progress into one
        "PYTHONUSERBASE": site.getuserbase(),
    }
    if os.environ.get("RAY_ADDRESS", "local") == "local":
        defaults |= {"RAY_ADDRESS": "local", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    private = {
        "HOME": str(home),
        "USERPROFILE": str(home),
        "FLWR_HOME": str(home),
    }
    return defaults | quiet_environment() | ray_folder() | private
