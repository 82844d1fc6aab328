"""A SuperLink's nodes, and calls of our own on the port that those nodes use."""

from collections.abc import Callable, Mapping
from typing import Any

import grpc
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey
from flwr.common.constant import (
    HEARTBEAT_DEFAULT_INTERVAL,
    NOOP_ACCOUNT_NAME,
    NOOP_FLWR_AID,
)
from flwr.server.superlink.linkstate import LinkState
from flwr.supercore.constant import NodeStatus
from flwr.supercore.primitives.asymmetric import public_key_to_bytes

from fedrnc.flower.patches import SUPERLINK

Calls = Mapping[str, Callable[[bytes], bytes]]  # by gRPC method


class Nodes:
    """The keys that the SuperLink admits. One that it has revoked never comes back."""

    def __init__(self, state: LinkState) -> None:
        self._state = state

    def admit_only(self, keys: Mapping[str, EllipticCurvePublicKey]) -> dict[str, int]:
        """Register these keys, revoke all others, and return the ids of the nodes."""
        wanted = {public_key_to_bytes(key): name for name, key in keys.items()}
        admitted = {}
        for node in self._state.get_node_info():
            name = wanted.pop(node.public_key, None)
            if node.status == NodeStatus.UNREGISTERED:
                continue
            if name:
                admitted[name] = node.node_id
            else:
                self._state.delete_node(node.owner_aid, node.node_id)
        for key, name in wanted.items():
            admitted[name] = self._state.create_node(
                NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, key, HEARTBEAT_DEFAULT_INTERVAL
            )
        return admitted

    def online(self) -> set[int]:
        """Return the nodes that a run can reach."""
        nodes = self._state.get_node_info(statuses=[NodeStatus.ONLINE])
        return {node.node_id for node in nodes}

    def has_revoked(self, key: EllipticCurvePublicKey) -> bool:
        nodes = self._state.get_node_info(statuses=[NodeStatus.UNREGISTERED])
        return public_key_to_bytes(key) in {node.public_key for node in nodes}


def also_answer(prepare: Callable[[Nodes], Calls]) -> None:
    """Have this process's SuperLink call `prepare` before it lets any node in.

    It then answers the calls that this returns, which must check their own callers.
    """
    link = SUPERLINK.load()
    flowers_own = link._run_fleet_api_grpc_rere

    def start(*, state_factory: Any, interceptors: list[Any], **others: Any) -> Any:
        ours = _OwnCalls(prepare(Nodes(state_factory.state())))
        return flowers_own(
            state_factory=state_factory, interceptors=[ours, *interceptors], **others
        )

    link._run_fleet_api_grpc_rere = start


class _OwnCalls(grpc.ServerInterceptor):  # type: ignore[misc]
    def __init__(self, calls: Calls) -> None:
        self._calls = calls

    def intercept_service(self, flowers_own: Callable[[Any], Any], details: Any) -> Any:
        if (answer := self._calls.get(details.method)) is None:
            return flowers_own(details)
        return grpc.unary_unary_rpc_method_handler(lambda request, _: answer(request))
