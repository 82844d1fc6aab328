"""Which certificates have run out or soon will, and how to renew them."""

import socket
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509

from fedrnc.base.errors import UserError
from fedrnc.base.names import abridged
from fedrnc.pki import certificates
from fedrnc.pki.keys import site_of
from fedrnc.pki.members import Members

NOTICE = timedelta(days=30)
PROVISION = "run `fedrnc provision DIR` on the folder that holds ca/"
AT_SERVER = f"{PROVISION}, copy DIR/server to the server, and restart it"
AT_SITE = f"{PROVISION}, copy DIR/ca/ca.crt into this site's key folder, and restart it"


class Notice(NamedTuple):
    text: str
    fatal: bool  # no connection can be made


def at_server(folder: Path) -> list[Notice]:
    """Check a server's key folder. Only secure sums need the sites' certificates."""
    notices = [
        *_check("the authority's", certificates.read(folder / "ca.crt"), AT_SERVER),
        *_check("the server's", certificates.read(folder / "server.crt"), AT_SERVER),
    ]
    members = Members.load(folder)  # a copy may have left a removed site's files
    expiring = [
        file.stem
        for file in sorted(folder.glob("sites/*.crt"))
        if (not members or site_of(file) in members.sites)
        and certificates.time_left(certificates.read(file)) < NOTICE
    ]
    if expiring:
        text = (
            f"secure sums need a certificate for {abridged(expiring)}, and the server "
            f"has none that lasts {NOTICE.days} more days; {AT_SERVER}"
        )
        notices.append(Notice(text, fatal=False))
    return notices


def at_site(folder: Path, server: str) -> list[Notice]:
    """Check a site's key folder, and the server's certificate if it can be reached."""
    notices = _check("the authority's", certificates.read(folder / "ca.crt"), AT_SITE)
    if shown := _shown_by(server):
        notices += _check("the server's", shown, AT_SERVER)
    return notices


def require(notices: list[Notice]) -> None:
    """Raise the first notice that rules out a connection."""
    for notice in notices:
        if notice.fatal:
            raise UserError(notice.text)


def _check(whose: str, certificate: x509.Certificate, renew: str) -> list[Notice]:
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    if (now := datetime.now(UTC)) < start:
        text = (
            f"{whose} certificate is valid from {start:%Y-%m-%d}, and this machine's "
            f"clock says {now:%Y-%m-%d}; set the clock"
        )
        return [Notice(text, fatal=True)]
    if end - now >= NOTICE:
        return []
    verb = "expired" if end < now else "expires"
    text = f"{whose} certificate {verb} on {end:%Y-%m-%d}; {renew}"
    return [Notice(text, fatal=end < now)]


def _shown_by(server: str) -> x509.Certificate | None:
    """Fetch the certificate that a server shows, or None if that fails.

    Only its dates are read. The SuperNode is the one to verify it.
    """
    host, _, port = server.rpartition(":")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    try:
        with (
            socket.create_connection((host.strip("[]"), int(port)), 5) as plain,
            context.wrap_socket(plain) as secure,
        ):
            return x509.load_der_x509_certificate(secure.getpeercert(True) or b"")
    except (OSError, ValueError):
        return None
