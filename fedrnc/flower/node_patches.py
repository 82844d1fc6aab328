"""The changes that keep a SuperNode connected, and its memory flat, for months."""

import secrets
from collections.abc import Callable
from functools import partial
from typing import Any

import grpc
from flwr.client.grpc_rere_client.node_auth_client_interceptor import (
    NodeAuthClientInterceptor,
)
from flwr.common.constant import Status

from fedrnc.flower.environment import flower_home
from fedrnc.flower.patches import CALLER, CONNECTION, HEARTBEAT, SUPERNODE
from fedrnc.flower.retries import LATEST, persevere
from fedrnc.storage import write_atomically

STATE_ID = "state.id"
BEAT = 9  # Flower makes a pause of about 3 seconds from this
BEAT_TIMEOUT = 60  # on a slow link, a heartbeat queues behind an upload
KEPT_RUNS = 4


def keep_connected() -> None:
    """Have a SuperNode beat often, outlast the server's errors, and reconnect soon.

    It still promises a beat only every 30 seconds, so a late one does no harm.
    """
    node, heartbeat = SUPERNODE.load(), HEARTBEAT.load()
    heartbeat.HEARTBEAT_DEFAULT_INTERVAL = min(
        heartbeat.HEARTBEAT_DEFAULT_INTERVAL, BEAT
    )
    CONNECTION.load().HEARTBEAT_CALL_TIMEOUT = BEAT_TIMEOUT
    invoker, channel = node.make_simple_grpc_retry_invoker, grpc.secure_channel
    node.make_simple_grpc_retry_invoker = lambda: persevere(invoker())
    soon = ("grpc.max_reconnect_backoff_ms", 1000 * LATEST)  # and not two minutes
    grpc.secure_channel = lambda *to, options: channel(*to, [*options, soon])


def name_the_caller() -> None:
    """Put two random numbers on each request, for the site's state and this process.

    By them, `Fleet` tells a site that has been restarted from a second copy.
    """
    if not (path := flower_home() / STATE_ID).exists():
        write_atomically(path, secrets.token_hex(8).encode(), private=True)
    caller = (CALLER, f"{path.read_bytes().hex()}/{secrets.token_hex(8)}")

    class Naming(NodeAuthClientInterceptor):
        def intercept_unary_unary(self, go_on: Any, call: Any, request: Any) -> Any:
            named = call._replace(metadata=[*(call.metadata or ()), caller])
            return super().intercept_unary_unary(go_on, named, request)

    CONNECTION.load().NodeAuthClientInterceptor = Naming


def forget_old_runs() -> None:
    """Have a SuperNode drop its ended tasks, and all that it holds of old runs."""
    node = SUPERNODE.load()
    node._pull_and_store_message = partial(_tidy_first, node._pull_and_store_message)


def _tidy_first(
    flowers_own: Callable[..., int | None], *, state: Any, **others: Any
) -> int | None:
    """It has no message in hand now, and would fetch a forgotten run again."""
    for task in state.get_tasks(statuses=[Status.FINISHED]):
        with state.lock_task_store:
            del state.task_store[task.task_id]
    for run_id in [*state.run_store][:-KEPT_RUNS]:
        old = state.run_store.pop(run_id)
        state.object_store.delete_objects_in_run(run_id)
        state.delete_sessions_in_run(run_id)
        if all(run.series_id != old.series_id for run in state.run_store.values()):
            state.run_series_context_store.pop(old.series_id, None)
        if all(run.fab_hash != old.fab_hash for run in state.run_store.values()):
            state.fab_store.pop(old.fab_hash, None)
    return flowers_own(state=state, **others)
