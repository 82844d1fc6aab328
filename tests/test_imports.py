"""Imports are most of what a process costs, at a prompt and at a deployed site."""

import pytest

from fedrnc import storage
from fedrnc.protocol import wire
from tests.grid import DirectGrid, request_in, run
from tests.programs import imports

HEAVY = {"torch", "torch._dynamo", "torchvision", "transformers", "ray", "matplotlib"}
HEAVY |= {"sklearn", "scipy.special", "pyarrow"}
SITE = """
from pathlib import Path
from flwr.app import Context, Message, RecordDict
from flwr.supercore.task_identity import TaskIdentity
from fedrnc import client_app
from fedrnc import storage
from fedrnc.protocol import wire
from fedrnc.protocol.messages import TrainRequest

TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1
order, records = storage.load_records(Path(sys.argv[1]), TrainRequest)
content = wire.content(order, wire.array_records(records))
node = {"partition-id": 0, "num-partitions": 1}
context = Context(1, 2, node, RecordDict(), {})
assert client_app.app(Message(content, 2, "train"), context).has_content()
"""


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("--help", 0),
        ("run --help", 0),
        ("run --set method=x", 1),
        ("run own-photos --set noise.rate=2", 1),
        ("run demo --set method=feddiv", 1),
        ("split --out x --set nosie=1", 1),
        ("sweep benchmarks/emnist.toml --out x --set nosie=1", 1),
    ],
)
def test_help_and_a_settings_error_import_nothing_heavy(line, status):
    code = "from fedrnc.cli.main import main; main()"
    loaded = imports(code, *line.split(), status=status)
    assert loaded & {"torch", "ray", "flwr"} == set()


def test_a_site_imports_only_what_its_message_needs(tmp_path):
    loaded = []

    def twice_in_new_processes(message, answer):
        order = request_in(message)
        if order and order.round == 1:
            records = wire.read_records(message.content)
            storage.save_records(tmp_path / "order", order, records)
            loaded.extend(imports(SITE, tmp_path / "order") & HEAVY for _ in range(2))
        return answer()

    values = {"clients": 1, "tasks": 1, "train.rounds": 3, "fedrnc.warm-up": 0.7}
    run(
        tmp_path / "run",
        values,
        DirectGrid.simulating(1, intercept=twice_in_new_processes),
    )
    assert loaded == [{"torch"}, set()]  # a round of training, and its repeat
