"""A real SuperLink and real SuperNodes on loopback, with TLS and node keys."""

import os
import subprocess
from contextlib import ExitStack, suppress

import psutil
import pytest

from fedrnc.base.processes import free_port, kill_tree, running
from fedrnc.data_prep.benchmark.split import write_shards
from fedrnc.deploy.provision import provision
from fedrnc.strategies.checks import build_settings
from tests.grid import TINY
from tests.programs import (
    FEDRNC,
    descendant,
    fedrnc,
    result_in,
    rounds_done,
    sets,
    wait_for,
)

pytestmark = pytest.mark.flower

SHORT = {"clients": 2, "tasks": 1, "federation.quorum": 1}


class Federation(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.port, self.control_port = folder, free_port(), free_port()
        self.operator = os.environ | {"FLWR_HOME": str(folder / "server")}
        write_shards(build_settings(TINY | SHORT), folder / "data")
        provision(folder / "keys", ["site-1", "site-2", "stranger"], [])

    def start(self, name, *arguments):
        log = self.enter_context((self.folder / f"{name}.log").open("a"))
        command = [*FEDRNC, *map(str, arguments), f"--state={self.folder / name}"]
        return self.enter_context(running(command, os.environ, log))

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def start_server(self):
        ready = self.folder / "server" / "ready"
        ready.unlink(missing_ok=True)
        ports = (
            f"--address=127.0.0.1:{self.port}",
            f"--control-port={self.control_port}",
        )
        server = self.start("server", "server", self.folder / "keys/server", *ports)
        wait_for(lambda: ready.exists() or server.poll() is not None)
        assert server.poll() is None, self.log("server")
        return server

    def start_site(self, name, shard=None):
        return self.start(
            name,
            "site",
            self.folder / "keys/sites" / name,
            f"--server=127.0.0.1:{self.port}",
            f"--data={self.folder / 'data' / (shard or name)}",
            f"--port={free_port()}",
        )

    def start_run(self, *arguments):
        out = self.folder / "run"
        command = [*FEDRNC, "run", "--superlink=federation", f"--out={out}", *arguments]
        return self.enter_context(running(command, self.operator, subprocess.PIPE))


def test_a_secure_federation_survives_kills_and_matches_the_simulation(tmp_path):
    out = tmp_path / "run"
    with Federation(tmp_path) as federation:
        # The stranger's key is admitted once, then taken off the server's list.
        server = federation.start_server()
        server.terminate()
        server.wait()
        (tmp_path / "keys/server/sites/stranger.pub").unlink()
        provision(tmp_path / "other", ["unknown"], [])
        unknown = tmp_path / "keys/sites/unknown"
        (tmp_path / "other/sites/unknown").rename(unknown)
        (unknown / "ca.crt").write_bytes((tmp_path / "keys/ca/ca.crt").read_bytes())
        server = federation.start_server()

        for name in ("stranger", "unknown"):
            assert federation.start_site(name, "site-1").wait(timeout=120) == 1
        assert "Failed to activate SuperNode" in federation.log("unknown")
        listening = psutil.Process(descendant(server, "flower-superlink").pid)
        addresses = {
            c.laddr for c in listening.net_connections() if c.status == "LISTEN"
        }
        assert ("127.0.0.1", federation.control_port) in addresses

        federation.start_site("site-1")
        site = federation.start_site("site-2")
        first = federation.start_run(
            *sets(SHORT | {"data.test": tmp_path / "data/test"})
        )
        wait_for(lambda: rounds_done(out) >= 1 or first.poll() is not None)
        assert first.poll() is None, first.stdout.read()
        kill_tree(site.pid)
        descendant(server, "flwr-serverapp").kill()
        assert "To continue: fedrnc run --resume" in first.stdout.read()

        # Flower refuses the site until its old connection has expired.
        second = federation.start_run("--resume")
        while second.poll() is None:
            if site.poll() is not None:
                site = federation.start_site("site-2")
            with suppress(subprocess.TimeoutExpired):
                second.wait(timeout=3)
        assert second.returncode == 0, second.stdout.read()

    simulated = fedrnc("run", f"--out={tmp_path / 'simulated'}", *sets(SHORT))
    assert simulated.returncode == 0, simulated.stderr
    result = result_in(out)
    assert (
        result["weights_sha256"] == result_in(tmp_path / "simulated")["weights_sha256"]
    )
    assert result["left_out"] == {}
