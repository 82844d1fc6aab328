"""Why a SuperNode has stopped. It takes most refusals for a request to stop."""

from datetime import UTC, datetime
from pathlib import Path

from fedrnc.deploy.calls import Standing
from fedrnc.deploy.checks.connection import UNKNOWN_KEY, ask
from fedrnc.flower.refusals import MOST_AHEAD, MOST_BEHIND, Refusal, probe
from fedrnc.pki import expiry
from fedrnc.pki.identity import site_key


def why_stopped(keys: Path, server: str) -> str:
    """Name the likeliest cause, and its fix. `keys` is the site's key folder."""
    for notice in expiry.at_site(keys, server):
        if notice.fatal:
            return notice.text
    refusal = probe(server, site_key(keys), (keys / "ca.crt").read_bytes())
    if refusal is Refusal.CLOCK:
        return (
            "the server refuses this machine's clock, which says "
            f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC. It may be at most "
            f"{MOST_AHEAD} seconds ahead of the server's, and "
            f"{MOST_BEHIND // 60} minutes behind; set both clocks, with NTP"
        )
    if refusal is Refusal.CERTIFICATE:
        return (
            f"{server} shows no certificate from this site's authority for that "
            "name; check --server, or add the name with `fedrnc provision --host`"
        )
    if ask(keys, server) == Standing(status="unknown"):
        return UNKNOWN_KEY
    return (
        "Flower's SuperNode stopped, and any reason that it gave is above. To test "
        "this site's set-up, add --check"
    )
