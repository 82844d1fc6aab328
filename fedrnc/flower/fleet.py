"""The SuperLink's side towards the sites: one process for a key, and no lost message.

Flower refuses a key for a minute after its last heartbeat. That minute stays, so that
no slow site passes for dead, but a site that was killed need not wait it out.
"""

from dataclasses import dataclass
from typing import Any

import grpc
from flwr.server.superlink.fleet.grpc_rere.fleet_servicer import FleetServicer
from flwr.supercore.constant import NodeStatus

from fedrnc.base.clock import clock
from fedrnc.base.polling import poll
from fedrnc.flower.patches import CALLER

SILENCE = 10  # seconds, or three heartbeats, after which a site may replace itself
IN_USE = "another copy of this site is connected with the same key; stop one of them"


@dataclass
class Holder:
    """The process that acts for a node, and the message that it has in hand."""

    caller: str  # STATE/PROCESS, or "" for Flower's own SuperNode
    heard: float
    message: str = ""
    upload: str = ""  # the session in which it pushes the reply


class Fleet(FleetServicer):
    """Flower's servicer, with a holder for each node that has called."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._holders: dict[int, Holder] = {}
        self._began = clock().now()

    @property
    def _state(self) -> Any:
        return self.state_factory.state()

    def ActivateNode(self, request: Any, context: Any) -> Any:
        """Admit a process once the node's holder is gone. Refuse it if not."""
        state, caller = self._state, _caller(context)
        node = state.get_node_id_by_public_key(request.public_key)
        if node is None:
            return super().ActivateNode(request, context)
        asked = clock().now()
        for _ in poll(soonest=0.25, latest=0.25):
            with state.session():  # so that nobody sees the node offline in between
                holder = self._holders.get(node)
                online = state.get_node_info(
                    node_ids=[node], statuses=[NodeStatus.ONLINE]
                )
                if not online or self._gives_way(holder, caller):
                    state.deactivate_node(node)
                    response = super().ActivateNode(request, context)
                    self._drop_unanswered(holder)
                    self._holders[node] = Holder(caller, clock().now())
                    return response
            if (holder and holder.heard > asked) or not context.is_active():
                break
        return context.abort(grpc.StatusCode.ALREADY_EXISTS, IN_USE)

    def DeactivateNode(self, request: Any, context: Any) -> Any:
        self._hear(request.node_id, context)
        return super().DeactivateNode(request, context)

    def SendNodeHeartbeat(self, request: Any, context: Any) -> Any:
        self._hear(request.node.node_id, context)
        return super().SendNodeHeartbeat(request, context)

    def PullMessages(self, request: Any, context: Any) -> Any:
        """Hand over a message. A SuperNode asks only when it is done with the last."""
        with self._state.session():
            holder = self._hear(request.node.node_id, context)
            self._drop_unanswered(holder)
            response = super().PullMessages(request, context)
            names = (one.metadata.message_id for one in response.messages_list)
            holder.message, holder.upload = next(names, ""), ""
            return response

    def PushMessages(self, request: Any, context: Any) -> Any:
        with self._state.session():
            holder = self._hear(request.node.node_id, context)
            response = super().PushMessages(request, context)
            holder.upload = response.session_id
            return response

    def _hear(self, node: int, context: Any) -> Holder:
        """Note a sign of life, or refuse a process that has been replaced."""
        caller, now = _caller(context), clock().now()
        holder = self._holders.setdefault(node, Holder(caller, now))
        if holder.caller != caller:
            context.abort(grpc.StatusCode.ALREADY_EXISTS, IN_USE)
        holder.heard = now
        return holder

    def _gives_way(self, holder: Holder | None, caller: str) -> bool:
        """Whether the caller is the holder, or has its state while it is silent."""
        if not caller:
            return False
        if holder is None:
            return clock().now() - self._began > SILENCE
        same_state = holder.caller.partition("/")[0] == caller.partition("/")[0]
        silent = clock().now() - holder.heard > SILENCE
        return holder.caller == caller or (same_state and silent)

    def _drop_unanswered(self, holder: Holder | None) -> None:
        """Delete a message that will get no whole reply, and so tell the ServerApp."""
        if not (holder and holder.message):
            return
        state, name = self._state, holder.message
        state._cleanup_push_session(holder.upload, cleanup_messages=True)
        replies = "SELECT 1 FROM message_res WHERE reply_to_message_id = :name"
        if not state.query(replies, {"name": name}):
            state.delete_messages({name})  # its parts may still be arriving, and stay


def _caller(context: Any) -> str:
    return str(dict(context.invocation_metadata()).get(CALLER, ""))
