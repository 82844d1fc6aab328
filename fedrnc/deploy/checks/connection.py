"""Check the way to the server, without taking a running site's place there."""

import socket
import ssl
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from fedrnc.deploy import calls
from fedrnc.deploy.calls import CheckIn, Line, Release, Standing, UnreachableError
from fedrnc.deploy.checks.finding import Finding
from fedrnc.flower.refusals import MOST_AHEAD, MOST_BEHIND
from fedrnc.pki import expiry
from fedrnc.pki.identity import site_key

TOPICS = ["name", "port", "certificate", "key", "clock", "version"]
SECONDS = 5
OUT_OF_DATE, OTHER_NAME = (9, 10), (62, 64)  # OpenSSL's codes for a certificate
UNKNOWN_KEY = (
    "the server does not know this site's key; its operator can add it with "
    "`fedrnc provision DIR --server HOST`, or by copying DIR/server there"
)


def ask(keys: Path, server: str) -> Standing | UnreachableError:
    """Ask the server where this site stands. It tells nothing but the key."""
    request = CheckIn.signed(site_key(keys), None)
    try:
        with closing(Line(server, keys)) as line:
            line.call(calls.CHECK_IN, request, Standing)  # the handshake takes time
            return line.call(calls.CHECK_IN, request, Standing)
    except UnreachableError as error:
        return error


def findings(keys: Path, server: str, site: str) -> tuple[list[Finding], int | None]:
    """Check all of TOPICS, and also return the number of sites that the server has."""
    answer, now = ask(keys, server), datetime.now(UTC)
    host, _, port = server.rpartition(":")
    found = [
        Finding("name", "ok", f"{host} is found"),
        Finding("port", "ok", f"{host} answers on port {port}"),
        Finding("certificate", "ok", f"it is this federation's, and names {host}"),
    ]
    if isinstance(answer, UnreachableError):
        fault = _obstacle(keys, host.strip("[]"), int(port)) or _beyond_tls(answer)
        found = [*found[: TOPICS.index(fault.topic)], fault]
    else:
        for notice in expiry.at_site(keys, server):
            found[-1] = Finding("certificate", "warning", notice.text)
        found += _of_standing(answer, site, now)
    why = "it needs the server's answer"
    skipped = {*TOPICS} - {one.topic for one in found}
    found += [Finding(topic, "skipped", why) for topic in TOPICS if topic in skipped]
    return found, answer.sites if isinstance(answer, Standing) else None


def _obstacle(keys: Path, host: str, port: int) -> Finding | None:
    """Go to the server step by step, and say which step fails."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(keys / "ca.crt")
    context.set_alpn_protocols(["h2"])
    try:
        with (
            socket.create_connection((host, port), SECONDS) as plain,
            context.wrap_socket(plain, server_hostname=host),
        ):
            return None
    except ssl.SSLCertVerificationError as error:
        text = _distrust(error.verify_code, keys, host, port)
        return Finding("certificate", "failed", text)
    except (socket.gaierror, ValueError):
        text = f"{host} is not a known host; check --server, and this machine's DNS"
        return Finding("name", "failed", text)
    except ConnectionRefusedError:
        text = (
            f"nothing listens on port {port}; start `fedrnc server`, or check --server"
        )
    except (ssl.SSLError, ConnectionError):
        text = f"another program than `fedrnc server` has port {port}; check --server"
    except OSError as error:
        text = (
            f"{host} does not answer on port {port} ({error.strerror or 'timed out'}); "
            "check --server, and open that port in the firewalls at both ends"
        )
    return Finding("port", "failed", text)


def _distrust(code: int, keys: Path, host: str, port: int) -> str:
    if code in OTHER_NAME:
        return (
            f"the server's does not name {host}; use a name that it has, or have its "
            f"operator run `fedrnc provision DIR --host {host}`, copy DIR/server "
            "there, and restart it"
        )
    notices = expiry.at_site(keys, f"{host}:{port}") if code in OUT_OF_DATE else []
    return next(
        (notice.text for notice in notices if notice.fatal),
        "it is not from this site's authority; check --server and the key folder, "
        "and have any firewall that inspects TLS let this port pass untouched",
    )


def _beyond_tls(error: UnreachableError) -> Finding:
    if error.code == "UNIMPLEMENTED":
        text = (
            "the server is not `fedrnc server`, or has another version; install "
            f"FedRNC {calls.installed().version} at both ends"
        )
        return Finding("version", "failed", text)
    text = (
        f"it is open, but {error}; if https_proxy or grpc_proxy is set, add the server "
        "to no_proxy"
    )
    return Finding("port", "failed", text)


def _of_standing(standing: Standing, site: str, now: datetime) -> Iterator[Finding]:
    if standing.status == "removed":
        text = "it was removed for good; ask for a new one from `fedrnc provision`"
        yield Finding("key", "failed", text)
    elif standing.status == "unknown":
        yield Finding("key", "failed", UNKNOWN_KEY)
    elif standing.name != site:
        text = f"it is that of {standing.name}; copy the key folder of {site} again"
        yield Finding("key", "failed", text)
    else:
        yield Finding("key", "ok", f"the server admits it as {site}")
    if standing.time:
        yield _clock((now - standing.time).total_seconds())
    if standing.release:
        yield _version(standing.release)


def _clock(ahead: float) -> Finding:
    way, most = ("ahead of", MOST_AHEAD) if ahead > 0 else ("behind", MOST_BEHIND)
    if abs(ahead) < 1:
        return Finding("clock", "ok", "it is within a second of the server's")
    text = f"it is {abs(ahead):,.0f} s {way} the server's, which allows {most} s"
    if abs(ahead) < most / 2:
        return Finding("clock", "ok", text)
    text += "; set both clocks, with NTP"
    return Finding("clock", "warning" if abs(ahead) < most else "failed", text)


def _version(theirs: Release) -> Finding:
    if (ours := calls.installed()) == theirs:
        return Finding("version", "ok", f"both have FedRNC {ours.version}")
    other = "other code under that number"
    text = (
        f"this site has FedRNC {ours.version}, and the server "
        f"{other if ours.version == theirs.version else theirs.version}; install the "
        "same at both, and restart them"
    )
    return Finding("version", "failed", text)
