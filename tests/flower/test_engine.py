"""The backend that gives Flower's simulation engine our workers."""

import io
from itertools import islice
from threading import Timer

import pytest
from flwr.app import Context, Message, RecordDict
from flwr.common.constant import SUPERLINK_NODE_ID

from fedrnc.base.errors import WorkerLostError
from fedrnc.flower import patches, prompt_grid
from fedrnc.flower.engine import RUN_ID, TASK_ID, _Backend, _grid
from fedrnc.flower.worker import Worker, enter_task
from fedrnc.launch.stream import Stream
from fedrnc.protocol.events import AS_JSON, Progress

APP = """
import os
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.clientapp import ClientApp
from fedrnc.client_app import keep_details_here
from fedrnc.protocol.events import Progress, emit

app = ClientApp(mods=[keep_details_here])

@app.query("count")
def count(message, context):
    emit(Progress(doing="reading", percent=5))
    found = ConfigRecord({"gpu": os.environ["CUDA_VISIBLE_DEVICES"]})
    return Message(RecordDict({"found": found}), reply_to=message)

@app.query("die")
def die(message, context):
    os._exit(3)
"""


def test_a_worker_has_its_gpu_tells_its_progress_and_is_missed(tmp_path, capfd):
    (tmp_path / "counting.py").write_text(APP)
    enter_task(1, 1, 1)
    context = Context(1, 2, {"partition-id": 0, "num-partitions": 1}, RecordDict(), {})
    variables = {"CUDA_VISIBLE_DEVICES": "7", "PYTHONUNBUFFERED": "1"}
    with Worker("counting:app", tmp_path, variables) as worker:
        backend = _Backend([worker], AS_JSON)
        reply, after = backend.process_message(
            Message(RecordDict(), 2, "query.count"), context
        )
        with pytest.raises(WorkerLostError):
            backend.process_message(Message(RecordDict(), 2, "query.die"), context)
    assert reply.content["found"]["gpu"] == "7" and after.run_config == {}
    told = []
    Stream(io.StringIO(), told.append).follow(io.StringIO(capfd.readouterr().out))
    assert told == [Progress(doing="a site is reading", percent=5)]


def test_the_grid_names_each_messages_node_and_waits_for_its_reply(monkeypatch):
    monkeypatch.setattr(prompt_grid, "LONGEST_WAIT", 60)
    enter_task(TASK_ID, RUN_ID, SUPERLINK_NODE_ID)
    grid, stores = _grid(workers=1)
    [node] = patches.ENGINE.load()._register_nodes(1, stores)
    names = grid.push_messages(Message(RecordDict(), node, "query") for _ in range(5))

    def answer(count):
        for addressee in islice(grid.addressees.keys(), count):
            [message] = grid.state.get_message_ins(addressee, limit=1)
            reply = Message(RecordDict(), reply_to=message)
            reply.metadata.__dict__["_message_id"] = f"re {message.metadata.message_id}"
            grid.state.store_message_res(reply)

    def pulled(names):
        return [one.metadata.reply_to_message_id for one in grid.pull_messages(names)]

    Timer(0.05, answer, [3]).start()  # two are left, to keep the worker busy
    assert sorted(pulled(names)) == sorted(names[:3])
    Timer(0.05, answer, [1]).start()
    assert pulled(names[3:]) == [names[3]]
    monkeypatch.setattr(prompt_grid, "LONGEST_WAIT", 0.01)
    assert pulled(names[4:]) == []
