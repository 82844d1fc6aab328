"""Why a SuperNode has stopped. It takes most refusals for a request to stop."""

from datetime import UTC, datetime
from pathlib import Path

import grpc
from flwr.client.grpc_rere_client.node_auth_client_interceptor import (
    NodeAuthClientInterceptor,
)
from flwr.common.constant import SYSTEM_TIME_TOLERANCE, TIMESTAMP_TOLERANCE
from flwr.proto.fleet_pb2_grpc import FleetStub
from flwr.proto.run_pb2 import GetRunRequest
from flwr.supercore.grpc import create_channel

from fedrnc.pki import expiry
from fedrnc.pki.identity import site_key


def why_stopped(bundle: Path, server: str) -> str:
    for notice in expiry.at_site(bundle, server):
        if notice.fatal:
            return notice.text
    refusal = _refusal(bundle, server).lower()
    if "invalid timestamp" in refusal:
        return (
            "the server refuses this machine's clock, which says "
            f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC. It may be at most "
            f"{SYSTEM_TIME_TOLERANCE} seconds ahead of the server's, and "
            f"{TIMESTAMP_TOLERANCE // 60} minutes behind; set both clocks, with NTP"
        )
    if "handshake failed" in refusal or "verification" in refusal:
        return (
            f"{server} shows no certificate from this bundle's authority for that "
            "name; check --server, or add the name with `fedrnc provision --host`"
        )
    return (
        "Flower's SuperNode stopped, and any reason that it gave is above. The server "
        "refuses a key that it does not know, and for a minute that of a killed site"
    )


def _refusal(bundle: Path, server: str) -> str:
    """Make a signed request for nothing, and return the words of the refusal."""
    key, trust = site_key(bundle), (bundle / "ca.crt").read_bytes()
    signed = NodeAuthClientInterceptor(key, key.public_key())
    with create_channel(server, False, trust, interceptors=[signed]) as channel:
        try:
            FleetStub(channel).GetRun(GetRunRequest(), timeout=5)
        except grpc.RpcError as error:
            return str(error.details())
    return ""
