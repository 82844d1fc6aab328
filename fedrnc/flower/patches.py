"""The changes that FedRNC makes to a running Flower. None alters a message.

Those for a SuperLink, and for a SuperNode's connection, are in `link_patches` and
`node_patches`, which only those processes import.
A patch reaches its module through a `Target`, which refuses any source but the one
that the patch was written for.
"""

import hashlib
import inspect
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

from flwr.app import Message
from flwr.serverapp import Grid
from flwr.supercore.run import RunNotRunningException

from fedrnc.base.errors import UserError
from fedrnc.base.polling import poll

VERSION = "1.39.0"
CALLER = "fedrnc-caller"  # in a SuperNode's requests: which state and process it is


class Target(NamedTuple):
    """A module of Flower, and the start of the SHA-256 of its source."""

    name: str
    digest: str

    def load(self) -> Any:
        """Import the module, or raise a UserError if it is gone or has changed."""
        with suppress(ModuleNotFoundError):
            source = inspect.getsource(module := import_module(self.name))
            if hashlib.sha256(source.encode()).hexdigest().startswith(self.digest):
                return module
        raise UserError(
            f"FedRNC patches {self.name}, which is not that of Flower {VERSION}; "
            f"run `pip install --force-reinstall --no-deps flwr=={VERSION}`"
        )


ENGINE = Target("flwr.server.superlink.fleet.vce.vce_api", "63044d7314a3")
MESSAGE_STORE = Target(
    "flwr.server.superlink.linkstate.in_memory_linkstate", "ec9e43a23daf"
)
TASK_STORE = Target("flwr.supercore.corestate.in_memory_corestate", "5c7165aabcb2")
TRANSFER = Target("flwr.supercore.inflatable.inflatable_utils", "077b26d921aa")
SUPERNODE = Target("flwr.supernode.start_client_internal", "9e59e28da0c1")
SUPERLINK = Target("flwr.superlink.cli.flower_superlink", "b5345d2526c9")
SQL_STORE = Target("flwr.supercore.sql_mixin", "1755b16c5618")
SQL_TASKS = Target("flwr.supercore.corestate.sql_corestate", "72b23bdb409c")
RUNTIME = Target("flwr.superlink.servicer.runtime.runtime_handlers", "1f1c442bcafa")
FLEET = Target("flwr.server.superlink.fleet.grpc_rere.fleet_servicer", "688020753898")
HTTP_GRID = Target("flwr.superlink.grid.http_grid", "0d9d37602a0b")
CONNECTION = Target("flwr.client.grpc_rere_client.connection", "d8c2e5e9fed0")
HEARTBEAT = Target("flwr.supercore.heartbeat", "5eee250956e1")


def retry_parts_soon() -> None:
    """Ask again after 0.05 s, and not 1 s, for a message's part that is on its way."""
    TRANSFER.load().pull_objects.__kwdefaults__["initial_backoff"] = 0.05  # it doubles


def skip_idle_nodes(grid: Grid) -> None:
    """Have a simulation's store answer at once for a node that has no message.

    The engine keeps asking for each node's next message, and the store checks all that
    are in flight each time. A deployed grid has no store, and is left as it is.
    """
    store: Any = getattr(grid, "state", None)
    if store is None or not isinstance(store, MESSAGE_STORE.load().InMemoryLinkState):
        return
    put, search = store.store_message_ins, store.get_message_ins
    addressed: set[int] = set()

    def noting(message: Message) -> Any:
        name = put(message)
        addressed.add(message.metadata.dst_node_id)
        return name

    def unless_idle(node_id: int, *more: Any, **options: Any) -> Any:
        if node_id not in addressed:
            return []
        addressed.discard(node_id)  # first, or a message stored meanwhile is missed
        if found := search(node_id, *more, **options):
            addressed.add(node_id)  # it may have more
        return found

    store.store_message_ins, store.get_message_ins = noting, unless_idle


def feed_every_worker(workers: int) -> None:
    """Give the engine a thread for each worker. Its own pool stops at 32."""
    ENGINE.load().ThreadPoolExecutor = partial(ThreadPoolExecutor, workers)


def lengthen_leases() -> None:
    """Keep a SuperNode from giving up a task or an upload when the machine sleeps.

    The leases tell Flower that an executor has died. Ours takes the SuperNode with it.
    """
    store = TASK_STORE.load()
    store.HEARTBEAT_PATIENCE *= 10**6
    store.OBJECT_PUSH_SESSION_TTL_SECONDS *= 10**6


def close_abandoned_tasks() -> None:
    """Have a SuperNode end a task whose run ends while its message arrives.

    Otherwise the executor would wait for the rest of that message, and answer no other.
    """
    node = SUPERNODE.load()
    node._pull_and_store_message = partial(_receive, node._pull_and_store_message)


def _receive(
    flowers_own: Callable[..., int | None],
    *,
    pull_object: Callable[[int, str], bytes],
    confirm_message_received: Callable[[int, str], None],
    **others: Any,
) -> int | None:
    def pull(run: int, name: str) -> bytes:
        try:
            return pull_object(run, name)
        except RunNotRunningException as error:  # which Flower's clean-up misses
            raise ConnectionError("its run has ended") from error

    def confirm(run: int, name: str) -> None:
        with suppress(RunNotRunningException):  # it is whole, so its task has begun
            confirm_message_received(run, name)

    return flowers_own(pull_object=pull, confirm_message_received=confirm, **others)


def shorten_supernode_waits() -> None:
    """Have a SuperNode ask for the next message soon after a reply, and not in 3 s."""
    SUPERNODE.load().time = _SuperNodeTime()


class _SuperNodeTime:
    """Stands in for the module `time`, of which the SuperNode's loop uses `sleep`."""

    FOR_MESSAGE = 3  # its wait for the server. The others are for the site's own reply.

    def __init__(self) -> None:
        self._begin_polling()

    def _begin_polling(self) -> None:
        self._polls = poll(soonest=0.1, latest=self.FOR_MESSAGE)
        next(self._polls)

    def sleep(self, seconds: float) -> None:
        if seconds == self.FOR_MESSAGE:
            next(self._polls)
        else:
            time.sleep(0.02)
            self._begin_polling()
