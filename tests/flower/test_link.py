"""The SuperLink's own code on a real database, with kills and losses."""

import os
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from threading import Timer
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.app.message import remove_content_from_message
from flwr.common.constant import NOOP_FLWR_AID, SubStatus
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto import fleet_pb2, heartbeat_pb2, message_pb2
from flwr.proto.node_pb2 import Node
from flwr.server.superlink.linkstate import LinkStateFactory
from flwr.supercore.constant import NOOP_FEDERATION_ID, TaskType
from flwr.supercore.fab import Fab
from flwr.supercore.inflatable.inflatable_object import (
    get_all_nested_objects,
    get_object_tree,
)
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.superlink.federation import NoOpFederationManager
from flwr.superlink.grid import HttpGrid

import fedrnc
from fedrnc.flower import app_runner, bundles, database, fleet, link_patches, patches
from fedrnc.flower.fleet import IN_USE, Fleet
from fedrnc.flower.worker import enter_task
from fedrnc.server.dispatcher import RESENDS, Dispatcher
from fedrnc.settings.sections import Federation
from tests.programs import wait_for

KEY = b"a site's public key"
STORE, RUNTIME = patches.SQL_STORE.load(), patches.RUNTIME.load()


def factory_of(path):
    objects = ObjectStoreFactory(str(path))
    return LinkStateFactory(str(path), NoOpFederationManager(), objects)


@pytest.fixture(scope="module")
def empty(tmp_path_factory):
    factory_of(path := tmp_path_factory.mktemp("link") / "empty.db").state()
    database.empty_log(path)
    return path


@pytest.fixture
def link(empty, tmp_path, monkeypatch):
    """A patched SuperLink's parts, with one key. Its clock stands at `now`."""
    for owner, name in [
        (STORE.SqlMixin, "session"),
        (RUNTIME, "pull_messages"),
        (patches.SQL_TASKS.load().SqlCoreState, "store_object"),
    ]:
        monkeypatch.setattr(owner, name, getattr(owner, name))  # to be restored
    impatient = (*STORE.SQLITE_PRAGMAS, ("busy_timeout", 10))  # and not Flower's 5 s
    monkeypatch.setattr(STORE, "SQLITE_PRAGMAS", impatient)
    monkeypatch.setattr(STORE, "run_migrations", Mock())
    monkeypatch.setenv("FLWR_HOME", str(tmp_path))
    link_patches.take_turns()
    link_patches.allow_repeats()
    link = SimpleNamespace(path=shutil.copy(empty, tmp_path / "link.db"), now=0)
    monkeypatch.setattr(fleet, "clock", lambda: SimpleNamespace(now=lambda: link.now))
    link.factory = factory_of(link.path)
    link.state = link.factory.state()
    link.fleet = Fleet(link.factory, link.factory.objectstore_factory, True)
    link.node = link.state.create_node(NOOP_FLWR_AID, "", KEY, 30)
    return link


def new_run(state, bundle=b"code"):
    digest = state.store_fab(Fab("", bundle, {}))
    names = NOOP_FEDERATION_ID, None, NOOP_FLWR_AID, TaskType.SERVER_APP
    run = state.create_run("fedrnc/fedrnc", fedrnc.__version__, digest, {}, *names)
    return state.get_run_info(run_ids=[run])[0]


class Site:
    """A SuperNode's calls. `caller` is its state and its process."""

    def __init__(self, link, caller):
        self.link, self.node = link, Node(node_id=link.node)
        self.context = Mock(invocation_metadata=lambda: [(patches.CALLER, caller)])
        self.context.abort = lambda code, text: raised(ConnectionRefusedError(text))

    def call(self, name, **fields):
        kinds = vars(heartbeat_pb2) | vars(message_pb2) | vars(fleet_pb2)
        request = kinds[f"{name}Request"](**fields)
        return getattr(self.link.fleet, name)(request, self.context)

    def connect(self):
        self.call("ActivateNode", public_key=KEY, heartbeat_interval=30)
        return self

    def beat(self):
        self.call("SendNodeHeartbeat", node=self.node, heartbeat_interval=30)

    def pull(self):
        found = wait_for(
            lambda: self.call("PullMessages", node=self.node).messages_list, 20
        )
        return message_from_proto(found[0])

    def answer(self, message, parts=None, times=1):
        """Upload a reply, or only so many of its parts."""
        reply = Message(RecordDict({"a": ConfigRecord({"b": 1})}), reply_to=message)
        reply.metadata.__dict__["_message_id"] = reply.object_id
        pushed = self.call(
            "PushMessages",
            node=self.node,
            messages_list=[message_to_proto(remove_content_from_message(reply))],
            message_object_trees=[get_object_tree(reply)],
        )
        objects = get_all_nested_objects(reply)
        for name in [*pushed.objects_to_push][:parts] * times:
            assert self.call(
                "PushObject",
                run_id=message.metadata.run_id,
                session_id=pushed.session_id,
                object_id=name,
                object_content=objects[name].deflate(),
            ).stored


def raised(error):
    raise error


@pytest.fixture
def ask(link, monkeypatch):
    """Have a real Dispatcher send the node a message, and return a future."""
    run, state = new_run(link.state), link.state
    state.claim_task(run.primary_task_id), state.activate_task(run.primary_task_id)
    [task] = state.get_tasks(task_ids=[run.primary_task_id])
    enter_task(task.task_id, run.run_id, 1)
    monkeypatch.setitem(
        patches.TRANSFER.load().pull_objects.__kwdefaults__, "initial_backoff", 0.05
    )
    handlers = {
        "PushMessages": RUNTIME.push_messages,
        "PullMessages": RUNTIME.pull_messages,
        "PushObject": RUNTIME.push_object,
        "PullObject": RUNTIME.pull_object,
        "ConfirmMessageReceived": RUNTIME.confirm_message_received,
    }
    grid = HttpGrid(token="none")
    grid.set_run(run)
    grid._client = SimpleNamespace(
        **{name: partial(one, state=state, task=task) for name, one in handlers.items()}
    )
    sender = link.dispatcher = Dispatcher(grid, Federation(deadline=20))

    def exchange(kind):
        message = sender.message(link.node, kind, RecordDict())
        [reply] = sender.exchange([message])
        return reply.error.reason if reply.has_error() else "answered"

    with ThreadPoolExecutor() as pool:
        yield lambda kind="query": pool.submit(exchange, kind)


def test_a_locked_database_is_waited_for(link):
    site = Site(link, "a/1").connect()
    with closing(sqlite3.connect(link.path, check_same_thread=False)) as other:
        other.execute("BEGIN IMMEDIATE")
        Timer(0.5, other.rollback).start()
        with ThreadPoolExecutor(20) as pool:
            for beat in [pool.submit(site.beat) for _ in range(20)]:
                beat.result()


def test_a_killed_site_is_let_back_in_after_a_short_silence(link):
    old = Site(link, "a/1").connect()
    link.now = fleet.SILENCE + 1
    assert link.state.get_node_info()[0].status == "online"  # as a slow site stays
    new = Site(link, "a/2").connect()
    for call in (
        old.beat,
        old.pull,
        partial(old.call, "DeactivateNode", node_id=link.node),
    ):
        with pytest.raises(ConnectionRefusedError, match=IN_USE):
            call()
    new.connect().beat()  # the answer to its first call may have been lost


@pytest.mark.parametrize(("second", "silence"), [("a/2", 1), ("b/1", 50), ("", 50)])
def test_a_second_copy_never_displaces_a_live_site(link, second, silence):
    first, copy = Site(link, "a/1").connect(), Site(link, second)
    link.now = silence

    def meanwhile():
        link.now += 1
        first.beat()
        return True

    copy.context.is_active = meanwhile
    with pytest.raises(ConnectionRefusedError, match=IN_USE):
        copy.connect()
    first.beat()


def test_a_site_that_was_killed_with_the_server_is_let_back_in(link):
    Site(link, "a/1").connect()
    link.fleet = Fleet(link.factory, link.factory.objectstore_factory, True)
    link.now = fleet.SILENCE + 1
    Site(link, "a/2").connect().beat()


@pytest.mark.parametrize("killed", [False, True], ids=["connection", "site"])
@pytest.mark.parametrize("parts", [None, 0, 1], ids=["message", "reply", "part"])
def test_a_message_that_is_lost_on_its_way_is_sent_again(link, ask, parts, killed):
    site, outcome = Site(link, "a/1").connect(), ask()
    message = site.pull()
    if parts is not None:
        site.answer(message, parts)
    if killed:
        link.now = fleet.SILENCE + 1
        site = Site(link, "a/2").connect()
    site.answer(site.pull())
    assert outcome.result() == "answered"


def test_a_whole_reply_counts_once_although_its_parts_came_twice(link, ask):
    site, outcome = Site(link, "a/1").connect(), ask()
    message = site.pull()
    with link.state.session():  # so that the site asks before the server does
        site.answer(message, times=2)
        assert not site.call("PullMessages", node=site.node).messages_list
    assert outcome.result() == "answered" and link.state.num_message_ins() == 0


def test_a_message_that_always_kills_its_site_is_given_up(link, ask):
    site, outcome = Site(link, "a/1").connect(), ask()
    for _ in range(1 + RESENDS):
        site.pull()
    site.call("PullMessages", node=site.node)
    assert outcome.result() == "LOST"


def test_a_slow_site_is_said_to_be_connected_and_at_work(link, ask, said):
    link.dispatcher.names[link.node] = "north"
    site, outcome = Site(link, "a/1").connect(), ask("query.hello")
    wait_for(lambda: "north: connected, and reading the data" in said(), 15)
    site.answer(site.pull())
    assert outcome.result() == "answered"


def test_only_the_last_runs_are_kept(link, monkeypatch):
    state, runs = link.state, []
    going = new_run(state, b"going")
    for number in range(database.KEPT_RUNS + 3):
        runs.append(run := new_run(state, b"%d" % number))
        state.add_task_log(run.primary_task_id, "a line")
        state.finish_task(run.primary_task_id, SubStatus.FAILED, "")
    database.forget_old_runs(state)
    kept = {run.run_id for run in state.get_run_info()}
    assert kept == {run.run_id for run in [going, *runs[3:]]}
    for table in state.query("SELECT name FROM sqlite_master WHERE type = 'table'"):
        assert len(state.query(f"SELECT 1 FROM {table['name']}")) <= len(kept), table


def ending_of(state, run):
    def status():
        return state.get_run_status({run.run_id})[run.run_id]

    wait_for(lambda: status().status == "finished", 30)
    return status().details


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("kill -KILL $$", "was killed"),
        ("kill -SEGV $$", "signal 11"),
        ("exit 3", "status 3"),
    ],
)
def test_a_servers_death_fails_its_run_with_the_cause(
    link, tmp_path, monkeypatch, script, cause
):
    (program := tmp_path / "flwr-serverapp").write_text(
        f"#!/bin/sh\nulimit -c 0\necho last words >&2\n{script}\n"
    )
    program.chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path), os.pathsep)
    monkeypatch.setattr(app_runner, "LOOK_SECONDS", 0.02)
    (unused := tmp_path / "apps/old").mkdir(parents=True)
    run = new_run(link.state, bundles.from_files({"a.py": b""}))
    [task] = link.state.get_tasks(task_ids=[run.primary_task_id])
    app_runner.AppRunner(link.state, [])._begin(task, "token")
    assert cause in ending_of(link.state, run)
    assert "last words" in link.state.get_task_log(task.task_id, None)[0]
    assert not unused.exists() and [*tmp_path.glob("apps/*/a.py")]
