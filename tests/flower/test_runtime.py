"""A site's side of the SuperNode's runtime API."""

from unittest.mock import Mock

from flwr.app import Context, Message, RecordDict
from flwr.proto.message_pb2 import PushObjectResponse
from flwr.proto.runtime_pb2 import PushAppMessagesResponse
from flwr.proto.task_pb2 import Task

from fedrnc.flower import runtime
from fedrnc.flower.worker import enter_task


def test_a_reply_that_the_supernode_drops_on_its_way_ends_only_its_task(monkeypatch):
    """As when the server has stopped waiting for a site that was paused."""
    enter_task(1, 1, 1)
    context = Context(1, 1, {}, RecordDict(), {})
    pulled = Message(RecordDict(), 2, "query"), context, None, Mock(content=b"")
    monkeypatch.setattr(runtime.run_clientapp, "pull_task_input", lambda _: pulled)
    client = Mock()
    client.PushMessages = lambda request: PushAppMessagesResponse(
        objects_to_push=[request.message_object_trees[0].object_id]
    )
    client.PushObject.return_value = PushObjectResponse(stored=False)
    runtime.carry_out(Task(), client, lambda task: (RecordDict(), task.context))
    assert client.PushObject.called and client.PushTaskOutput.called
