"""A server's front desk in this process, on Flower's own store of nodes."""

import shutil
from contextlib import ExitStack

from filelock import FileLock
from flwr.server.superlink.linkstate import InMemoryLinkState
from flwr.supercore.object_store.in_memory_object_store import InMemoryObjectStore
from flwr.superlink.federation import NoOpFederationManager

from fedrnc.deploy import calls, presence
from fedrnc.deploy.calls import Admission, CheckIn, Report, Standing
from fedrnc.deploy.front_desk import FrontDesk
from fedrnc.deploy.provision import provision
from fedrnc.flower.own_calls import Nodes
from fedrnc.pki.identity import site_key
from fedrnc.protocol.changes import Changes


class Desk(ExitStack):
    """`keys` is the authority's folder, and `copy` the server's key folder."""

    def __init__(self, folder, names=("north", "south", "west")):
        super().__init__()
        self.keys, self.copy = folder / "keys", folder / "copy"
        self.state = folder / "state"
        provision(self.keys, [*names], [])
        self.copy_keys()
        self.link = InMemoryLinkState(NoOpFederationManager(), InMemoryObjectStore())
        self.enter_context(FileLock(self.state / presence.LOCK))
        (self.state / presence.READY).touch()
        self.restart()

    def restart(self):
        self.front = FrontDesk(self.copy, self.state, "0.0.0.0:9092", Nodes(self.link))

    def copy_keys(self):
        shutil.copytree(self.keys / "server", self.copy, dirs_exist_ok=True)

    def seen(self):
        self.front.look()
        return presence.Presence.load(self.state)

    def key(self, name):
        return site_key(self.keys / "sites" / name)

    def call(self, method, request):
        answer = Standing if method == calls.CHECK_IN else Admission
        content = self.front.calls()[method](request.model_dump_json().encode())
        return answer.model_validate_json(content)

    def connect(self, name, changes="none", **release):
        self.link.activate_node(self.seen().sites[name].node, 600)
        report = Report(
            **dict(calls.installed()) | release, changes=Changes(state=changes)
        )
        assert self.call(calls.CHECK_IN, CheckIn.signed(self.key(name), report)).name
        self.front.look()
