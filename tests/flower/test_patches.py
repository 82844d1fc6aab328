"""Each patch has its effect on Flower's own code, and refuses any other code."""

import inspect
import time
from datetime import timedelta
from threading import Barrier, Event, Timer
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from flwr.server.superlink.linkstate import InMemoryLinkState
from flwr.supercore.constant import TaskType
from flwr.supercore.inflatable.inflatable_utils import ObjectUnavailableError
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.supercore.run import RunNotRunningException
from flwr.supernode.nodestate import NodeStateFactory

from fedrnc.base import polling
from fedrnc.base.errors import UserError
from fedrnc.flower import link_patches, patches

TARGETS = [one for one in vars(patches).values() if isinstance(one, patches.Target)]
ENGINE, SUPERNODE = patches.ENGINE.load(), patches.SUPERNODE.load()


@pytest.fixture(autouse=True)
def undone():
    """Other tests share this process's Flower."""
    before = [(vars(target.load()), {**vars(target.load())}) for target in TARGETS]
    yield
    for names, values in before:
        names.update(values)


def simulated_grid():
    return SimpleNamespace(state=InMemoryLinkState(Mock(), Mock()))


@pytest.mark.parametrize(
    ("patch", "module"),
    [
        (patches.retry_parts_soon, "inflatable_utils"),
        (lambda: patches.skip_idle_nodes(simulated_grid()), "in_memory_linkstate"),
        (lambda: patches.feed_every_worker(1), "vce_api"),
        (patches.lengthen_leases, "in_memory_corestate"),
        (patches.close_abandoned_tasks, "start_client_internal"),
        (patches.shorten_supernode_waits, "start_client_internal"),
        (link_patches.answer_own_user_only, "flower_superlink"),
        (link_patches.erase_old_replies, "sql_mixin"),
    ],
)
def test_a_patch_refuses_a_changed_target(monkeypatch, patch, module):
    source = inspect.getsource
    with monkeypatch.context() as changed:
        changed.setattr(inspect, "getsource", lambda found: source(found) + "x = 1")
        with pytest.raises(UserError, match=rf"{module}, which .* flwr==1\.39\.0"):
            patch()


def test_a_target_that_is_gone_is_named():
    with pytest.raises(UserError, match=r"flwr\.gone"):
        patches.Target("flwr.gone", "").load()


def test_a_part_on_its_way_is_asked_for_again_soon(monkeypatch):
    pull_objects = patches.TRANSFER.load().pull_objects
    monkeypatch.setitem(pull_objects.__kwdefaults__, "initial_backoff", 30)
    patches.retry_parts_soon()
    began, pull = (
        time.monotonic(),
        Mock(side_effect=[ObjectUnavailableError("a"), b"1"]),
    )
    assert pull_objects(["a"], pull) == {"a": b"1"}
    assert time.monotonic() - began < 0.9


def test_every_message_arrives_and_idle_nodes_cost_no_search():
    grid, stored, searched = simulated_grid(), [], []

    def search(node_id, limit):
        searched.append(node_id)
        found = [m for m in stored if m.metadata.dst_node_id == node_id]
        return [stored.pop(stored.index(message)) for message in found[:limit]]

    grid.state.store_message_ins, grid.state.get_message_ins = stored.append, search
    patches.skip_idle_nodes(grid)
    for number, node in enumerate([7, 7, 500]):
        metadata = SimpleNamespace(dst_node_id=node)
        grid.state.store_message_ins(SimpleNamespace(metadata=metadata, number=number))
    found, stop = [], Mock(is_set=Mock(side_effect=[False] * 4 + [True]))
    nodes = dict.fromkeys(range(1000))
    ENGINE.add_messages_to_queue(grid.state, Mock(put=found.append), nodes, stop)
    assert ([message.number for message in found], len(searched)) == ([0, 2, 1], 5)


def test_more_than_32_workers_are_fed_at_once():
    together, stop = Barrier(40, timeout=10), Event()
    ENGINE.worker = lambda *_: (together.wait(), stop.set())
    patches.feed_every_worker(40)
    (rescue := Timer(11, stop.set)).start()
    ENGINE.run_api(None, lambda: Mock(num_workers=40), {}, Mock(), {}, stop, None)
    rescue.cancel()
    assert not together.broken


@pytest.mark.parametrize("patched", [False, True])
def test_a_task_outlasts_a_days_sleep(patched):
    if patched:
        patches.lengthen_leases()
    state = NodeStateFactory(ObjectStoreFactory()).state()
    task = state.create_task(task_type=TaskType.CLIENT_APP, run_id=1)
    token = state.claim_task(task)
    state.activate_task(task)
    store = patches.TASK_STORE.load()
    tomorrow = store.now() + timedelta(days=1)
    session = state.start_session(1)
    assert (state._object_push_sessions[session].expires_at > tomorrow) == patched
    store.now = lambda: tomorrow
    assert bool(state.get_task_by_token(token)) == patched


def test_a_site_asks_soon_after_a_reply_and_seldom_when_idle(monkeypatch):
    waits = []
    clock = Mock(sleep=waits.append)
    monkeypatch.setattr(patches, "time", clock)
    monkeypatch.setattr(polling, "time", clock)
    monkeypatch.setitem(polling.poll.__kwdefaults__, "now", lambda: sum(waits))
    patches.shorten_supernode_waits()
    connection = Mock(__enter__=lambda _: [Mock()] * 8, __exit__=lambda *_: None)
    SUPERNODE._init_connection = lambda **_: connection
    SUPERNODE.register_signal_handlers = Mock()
    SUPERNODE._pull_and_store_message = Mock(side_effect=[None] * 100 + [1, None])
    SUPERNODE._push_messages = lambda **_: SUPERNODE.time.sleep(0.5)
    with pytest.raises(StopIteration):
        SUPERNODE.start_client_internal(
            state_factory=Mock(),
            server_address="",
            node_config={},
            transport="",
            isolation="process",
        )
    assert waits[99:] == [3, 0.02, 0.1]


@pytest.mark.parametrize("step", ["pull_object", "confirm_message_received"])
def test_the_task_is_ended_or_else_its_reply_awaited(step):
    state, store, message = Mock(), Mock(), Mock()
    store.preregister.return_value = ["part"]
    calls = {"pull_object": Mock(), "confirm_message_received": Mock()}
    calls[step].side_effect = RunNotRunningException
    patches.close_abandoned_tasks()
    awaited = SUPERNODE._pull_and_store_message(
        state=state,
        object_store=store,
        node_config={},
        receive=lambda: (message, Mock()),
        get_run=None,
        get_fab=None,
        trusted_entities=None,
        **calls,
    )
    whole = step != "pull_object"
    assert state.finish_task.called != whole
    assert awaited == (message.metadata.run_id if whole else None)
