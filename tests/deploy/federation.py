"""A real SuperLink and real SuperNodes on loopback, with TLS and node keys."""

import os
import subprocess
from contextlib import ExitStack

from fedrnc.base.processes import free_port, running
from fedrnc.data_prep.benchmark.split import write_shards
from fedrnc.deploy.provision import provision
from fedrnc.strategies.checks import build_settings
from tests.grid import TINY, confirm_classes
from tests.programs import FEDRNC, wait_for

SHORT = {"clients": 2, "tasks": 1, "federation.quorum": 1}


class Federation(ExitStack):
    """`folder` gets keys/, data/ as `settings` split it, and each NAME and NAME.log.

    Its programs go by the `clock`, if one is given.
    """

    def __init__(
        self, folder, sites=("site-1", "site-2", "stranger"), settings=SHORT, clock=None
    ):
        super().__init__()
        self.folder, self.port, self.control_port = folder, free_port(), free_port()
        self.clock = clock
        self.environment = os.environ | (clock.environment if clock else {})
        self.operator = self.environment | {"FLWR_HOME": str(folder / "server")}
        write_shards(build_settings(TINY | settings), folder / "data")
        provision(folder / "keys", [*sites], [])

    def start(self, name, *arguments, environment=None):
        log = self.enter_context((self.folder / f"{name}.log").open("a"))
        command = [*FEDRNC, *map(str, arguments), f"--state={self.folder / name}"]
        environment = self.environment | (environment or {})
        return self.enter_context(running(command, environment, log))

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def start_server(self, environment=None):
        ready = self.folder / "server" / "ready"
        ready.unlink(missing_ok=True)
        server = self.start(
            "server",
            "server",
            self.folder / "keys/server",
            f"--address=127.0.0.1:{self.port}",
            f"--control-port={self.control_port}",
            environment=environment,
        )
        wait_for(lambda: ready.exists() or server.poll() is not None)
        assert server.poll() is None, self.log("server")
        return server

    def start_site(self, name, shard=None, *options, environment=None):
        confirm_classes(
            self.folder / name, data := self.folder / "data" / (shard or name)
        )
        return self.start(
            name,
            "site",
            self.folder / "keys/sites" / name,
            f"--server=127.0.0.1:{self.port}",
            f"--data={data}",
            f"--port={free_port()}",
            *options,
            environment=environment,
        )

    def start_run(self, *arguments, out="run"):
        out = self.folder / out
        command = [*FEDRNC, "run", "--superlink=federation", f"--out={out}", *arguments]
        return self.enter_context(running(command, self.operator, subprocess.PIPE))
