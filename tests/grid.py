"""A Grid that calls the ClientApp directly, so that a whole run takes a second."""

import io
import json
import tomllib
from contextlib import redirect_stdout, suppress
from itertools import count
from pathlib import Path

from flwr.app import Context, RecordDict
from flwr.serverapp import Grid
from flwr.supercore.task_identity import TaskIdentity

from fedrnc import client_app, server_app
from fedrnc.base.errors import UserError
from fedrnc.cli.confirm import class_names
from fedrnc.deploy import entries
from fedrnc.flower.commands import ACCEPTED
from fedrnc.protocol import wire
from fedrnc.protocol.messages import JoinReply, Problem, TrainRequest
from fedrnc.runs.job import Job
from fedrnc.site.control import audit, classes
from fedrnc.site.store.state import SiteState
from fedrnc.strategies.catalogue import built_in

CONSENTING = Path(__file__).with_name("consenting.toml")
TINY = {
    "tasks": 2,
    "device": "cpu",
    "model.precision": "float32",  # whatever the machine has
    "data.size": 16,
    "split.visible": 2,
    "split.hidden": 1,
    "split.samples": 20,
    "train.rounds": 2,
    "train.batch-size": 16,
    "train.shift": 1,
    "buffer.size": 30,
    "fedrnc.filter-epochs": 3,
    "podnet.balance-rounds": 1,
    "spr.expert-epochs": 1,
    "spr.tune-rounds": 1,
    "s6.filter-epochs": 1,
    "s6.tune-rounds": 1,
    "s6.confidence": 0.1,
    "cnll.filter-epochs": 1,
    "target.batches": 2,
    "target.batch-size": 8,
    "target.steps": 2,
    "fedcbc.pretraining": 1,
    "fedcbc.steps": 3,
}
ONE_TASK = [name for name, kind in built_in().items() if kind.spec.one_task]
STATIC = {
    "tasks": 1,
    "noise.kind": "client",
    "noise.client-share": 0.7,
    "train.rounds": 4,
    "train.batch-size": 64,
    "fedfixer.warm-up": 1,
    "fedfixer.steps": 1,
    "fedclean.epochs": 2,
    "fedcorr.iterations": 1,
    "fedcorr.confidence": 0.1,
    "cores2.warm-up": 1,
    "fedbeat.transition-rounds": 2,
    "fedbeat.models": 2,
    "fedbeat.confidence": 0.1,
    "mr.clean-share": 0.2,
    "mr.epochs": 3,
}


class DirectGrid(Grid):
    """`nodes` maps node ids to node configs, and may change during a run.

    `intercept(message, answer)` stands between the server and a node. It may call
    `answer()`, change its reply, raise, or return None for a reply that never comes.
    If `confirming`, a deployed site's operator confirms its classes at once.
    If `logging`, a deployed site keeps its log, as under `fedrnc site`.
    """

    logging = False
    set_run = run = create_message = send_and_receive = get_nodes = None

    def __init__(self, nodes, intercept=None, backwards=False, confirming=True):
        TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1
        self.nodes = nodes
        self.intercept = intercept or (lambda message, answer: answer())
        self.backwards, self.confirming = backwards, confirming
        self.sent, self.received, self.batches = [], [], []
        self.replies = {}
        self._ids = count()

    @classmethod
    def simulating(cls, clients=3, **options):
        # Node ids in another order than the sites, as Flower's are.
        nodes = {
            1000 + (7 * i + 3) % 101: {"partition-id": i, "num-partitions": clients}
            for i in range(clients)
        }
        return cls(nodes, **options)

    def get_node_ids(self):
        return list(self.nodes)

    def push_messages(self, messages):
        assert isinstance(messages, list)  # a deployed grid fails on a generator
        self.batches.append(len(messages))
        for message in messages:
            message.metadata.__dict__["_message_id"] = str(next(self._ids))
        for message in reversed(messages) if self.backwards else messages:
            self.sent.append(message)
            reply = self.intercept(message, lambda m=message: self.answer(m))
            if reply is not None:
                self.replies[message.metadata.message_id] = reply
        return [message.metadata.message_id for message in messages]

    def answer(self, message):
        node = message.metadata.dst_node_id
        config = self.nodes[node]
        if "site" in config and "keys" not in config:
            config = {"policy": str(CONSENTING)} | config
        context = Context(1, node, config, RecordDict(), {})
        reply = client_app.app(message, context)
        state = self.confirming and self.nodes[node].get("state")
        if state and _waits_for_its_operator(reply):
            confirm_classes(Path(state))
            reply = client_app.app(message, context := _fresh(context))
        if self.logging:
            _log(message, reply, context)
        self.received.append(reply)
        return reply

    def pull_messages(self, message_ids):
        return [self.replies.pop(i) for i in list(self.replies) if i in message_ids]


def _fresh(context):
    return Context(1, context.node_id, context.node_config, RecordDict(), {})


def _log(message, reply, context):
    state, asked = Path(context.node_config["state"]), entries.of_message(message)
    content = reply.error if reply.has_error() else reply.content
    state.mkdir(parents=True, exist_ok=True)
    audit.append(state, asked)
    contents = entries.taken_contents(context)
    audit.append(state, entries.of_reply(asked, content, None, contents))


def confirm_classes(state, data=None):
    """Confirm the names in a site's `data`, or else those that it has held back."""
    waiting = classes.ClassList.load(state).waiting
    classes.confirm(state, class_names(data, {}) if data else waiting)


def _waits_for_its_operator(reply):
    greeting = reply.metadata.message_type == "query.hello" and not reply.has_error()
    return greeting and wire.read_header(reply, JoinReply).problem is Problem.CLASSES


def request_in(message):
    """The order that a message carries, or None if it is a query."""
    if message.metadata.message_type != "train":
        return None
    return wire.read_header(message, TrainRequest)


def run(out, values=None, grid=None, resume=False, gated=False):
    """Run the real ServerApp on the tiny settings, and return `result.json`."""
    values = TINY | (values or {})
    own = values.get("data.sites") and not resume  # `photos` would need a download
    job = Job(values=values, out=out, resume=resume, preset="own-data" if own else None)
    job.gated = gated
    serve({"job": job.model_dump_json()}, grid or DirectGrid.simulating())
    return json.loads((out / "result.json").read_text())


def run_with_stops(out, values):
    """Interrupt the server once in each round, after one site's work, and resume."""
    seen = set()

    def stop_once(message, answer):
        reply, order = answer(), request_in(message)
        if order and order.step not in seen:
            seen.add(order.step)
            raise KeyboardInterrupt
        return reply

    while True:
        with suppress(KeyboardInterrupt):
            return run(
                out, values, DirectGrid.simulating(intercept=stop_once), bool(seen)
            )


def serve(run_config, grid):
    server_app.app(grid, Context(1, 0, {}, RecordDict(), run_config))


def simulate_directly(scratch, runs, stream, at_once=1, idle=False):
    """Stands in for `flower.simulate`: runs the staged app, and streams its output."""
    project = tomllib.loads((scratch / "app" / "pyproject.toml").read_text())
    grid = DirectGrid.simulating(runs[0].clients)
    with redirect_stdout(io.StringIO()) as output, suppress(UserError):
        serve(project["tool"]["flwr"]["app"]["config"], grid)
    stream.follow([f"{ACCEPTED}1\n", *output.getvalue().splitlines(keepends=True)])


def rounds(out):
    return [
        json.loads(line) for line in (out / "rounds.jsonl").read_text().splitlines()
    ]


def states(out):
    return [SiteState.load(folder) for folder in sorted((out / "sites").iterdir())]
