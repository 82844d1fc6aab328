"""Ask a SuperLink why it refuses a SuperNode, which does not tell."""

from enum import Enum, auto

import grpc
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from flwr.client.grpc_rere_client.node_auth_client_interceptor import (
    NodeAuthClientInterceptor,
)
from flwr.common.constant import SYSTEM_TIME_TOLERANCE, TIMESTAMP_TOLERANCE
from flwr.proto.fleet_pb2_grpc import FleetStub
from flwr.proto.run_pb2 import GetRunRequest
from flwr.supercore.grpc import create_channel

MOST_AHEAD, MOST_BEHIND = SYSTEM_TIME_TOLERANCE, TIMESTAMP_TOLERANCE  # a clock, seconds


class Refusal(Enum):
    """What stands between a node and the SuperLink."""

    CLOCK = auto()
    CERTIFICATE = auto()


# gRPC's status codes do not tell these from an unknown key, or from a closed port.
WORDS = {
    "invalid timestamp": Refusal.CLOCK,
    "handshake failed": Refusal.CERTIFICATE,
    "verification": Refusal.CERTIFICATE,
}


def probe(server: str, key: EllipticCurvePrivateKey, trust: bytes) -> Refusal | None:
    """Make a signed request for nothing, and name the refusal if it is a known one."""
    signed = NodeAuthClientInterceptor(key, key.public_key())
    with create_channel(server, False, trust, interceptors=[signed]) as channel:
        try:
            FleetStub(channel).GetRun(GetRunRequest(), timeout=5)
        except grpc.RpcError as error:
            said = str(error.details()).lower()
            return next((WORDS[words] for words in WORDS if words in said), None)
    return None
