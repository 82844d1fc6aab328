"""The backend that gives Flower's simulation engine our workers."""

import io

import pytest
from flwr.app import Context, Message, RecordDict

from fedrnc.base.errors import WorkerLostError
from fedrnc.flower.engine import _Backend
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
