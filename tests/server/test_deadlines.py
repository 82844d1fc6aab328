"""The deadline holds during an upload, and stands still while the server is paused."""

from pathlib import Path
from threading import Event, Timer
from types import SimpleNamespace

import pytest
from flwr.app import ConfigRecord, Error, Message, RecordDict
from flwr.app.message import remove_content_from_message
from flwr.common.constant import ErrorCode
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto import message_pb2, runtime_pb2
from flwr.supercore.inflatable.inflatable_object import (
    get_all_nested_objects,
    get_object_tree,
)
from flwr.supercore.run import Run
from flwr.superlink.grid import HttpGrid

from fedrnc.base import clock, polling
from fedrnc.protocol.messages import Problem
from fedrnc.server import dispatcher
from fedrnc.server.dispatcher import Dispatcher
from fedrnc.settings.sections import Federation
from tests.grid import DirectGrid
from tests.programs import wait_for


class SuperLink:
    """Answers Flower's deployed grid. Node 1's upload waits for `uploaded`."""

    def __init__(self):
        self.uploaded, self.replies, self.objects = Event(), {}, {}

    def PushMessages(self, request):
        for message in map(message_from_proto, request.messages_list):
            node = message.metadata.dst_node_id
            content = RecordDict({f"from {node}": ConfigRecord({"node": node})})
            reply = Message(content, reply_to=message)
            reply.metadata.__dict__["_message_id"] = reply.object_id
            self.replies[message.metadata.message_id] = reply
            for name, part in get_all_nested_objects(reply).items():
                self.objects[name] = node, part.deflate()
        names = [message.metadata.message_id for message in request.messages_list]
        return runtime_pb2.PushAppMessagesResponse(message_ids=names)

    def PullMessages(self, request):
        found = [self.replies.pop(n) for n in request.message_ids if n in self.replies]
        return runtime_pb2.PullAppMessagesResponse(
            messages_list=map(
                message_to_proto, map(remove_content_from_message, found)
            ),
            message_object_trees=map(get_object_tree, found),
        )

    def PullObject(self, request):
        node, content = self.objects[request.object_id]
        ready = node != 1 or self.uploaded.is_set()
        return message_pb2.PullObjectResponse(
            object_found=True, object_available=ready, object_content=content
        )

    PushObject = ConfirmMessageReceived = staticmethod(lambda request: None)


@pytest.fixture
def deployed():
    DirectGrid({})  # messages can be made only within a run
    grid = HttpGrid(token="none")
    grid.set_run(Run.create_empty(1))
    grid._client = link = SuperLink()
    (rescue := Timer(15, link.uploaded.set)).start()
    yield link, Dispatcher(grid, Federation(deadline=3))
    link.uploaded.set()
    rescue.cancel()


def outcomes(sender, nodes):
    messages = [sender.message(node, "query", RecordDict()) for node in nodes]
    return [
        reply.error.reason if reply.has_error() else "answered"
        for reply in sender.exchange(messages)
    ]


def test_a_stalled_upload_is_late_and_holds_up_nobody(deployed):
    link, sender = deployed
    assert outcomes(sender, [1, 2, 3]) == ["LATE", "answered", "answered"]
    assert outcomes(sender, [1, 2]) == ["BUSY", "answered"]
    link.uploaded.set()
    wait_for(lambda: outcomes(sender, [1]) == ["answered"], seconds=30)


def test_a_failure_of_the_grid_reaches_the_run(deployed):
    link, sender = deployed
    link.PullMessages = lambda request: 1 / 0
    with pytest.raises(ZeroDivisionError):
        outcomes(sender, [2])


def test_the_sentence_after_a_problem_is_not_shown():
    def refuse(message, answer):
        return Message(Error(ErrorCode.UNKNOWN, "OTHER: a: secret"), reply_to=message)

    sender = Dispatcher(DirectGrid.simulating(1, intercept=refuse), Federation(), True)
    assert outcomes(sender, sender.grid.nodes) == [Problem.OTHER.name]


@pytest.fixture
def machine(monkeypatch):
    """A machine whose two clocks move only when it waits, or is told to."""
    now = SimpleNamespace(wall=1e9, monotonic=0.0)

    def wait(seconds):
        now.wall += seconds
        now.monotonic += seconds

    copy = {}  # of the module, so that this process's own clock is left alone
    exec(Path(clock.__file__).read_text(), copy)
    copy.update(time=lambda: now.wall, monotonic=lambda: now.monotonic, sleep=wait)
    now.clock, now.wait = copy["Clock"](), wait
    monkeypatch.setattr(dispatcher, "clock", lambda: now.clock)
    monkeypatch.setattr(polling, "time", SimpleNamespace(sleep=wait))
    return now


@pytest.mark.parametrize("stopped", [0, 3600], ids=["asleep", "stopped"])
def test_the_clock_leaves_out_a_pause_and_the_recovery(machine, stopped):
    machine.wait(2)
    assert (machine.clock.now(), machine.clock.pause_since(0)) == (2, 0)
    machine.wall += 3600
    machine.monotonic += stopped
    assert (machine.clock.now(), machine.clock.pause_since(0)) == (2, 3600)
    machine.clock.recover()
    assert machine.monotonic == 2 + stopped + clock.RECOVERY
    assert machine.clock.now() <= 3
    assert machine.clock.pause_since(machine.monotonic) == 0


def test_a_pause_of_the_server_makes_no_site_late(machine):
    grid = DirectGrid.simulating(
        1, intercept=lambda m, _: Message(m.content, reply_to=m)
    )
    pull, delays = grid.pull_messages, [1, 20]
    grid.pull_messages = lambda names: (
        (machine.wait(delays.pop()) or []) if delays else pull(names)
    )
    assert outcomes(Dispatcher(grid, Federation(deadline=5)), grid.nodes) == [
        "answered"
    ]


def test_after_a_long_pause_flower_may_end_the_run_before_a_site_is_blamed(machine):
    def expire(message, answer):
        machine.wall += 8 * 3600
        return Message(Error(ErrorCode.MESSAGE_UNAVAILABLE), reply_to=message)

    grid = DirectGrid.simulating(1, intercept=expire)
    outcomes(Dispatcher(grid, Federation()), grid.nodes)
    assert machine.monotonic >= clock.RECOVERY
