"""A whole run on a real SuperLink and real SuperNodes, through kills."""

import subprocess
import time
from contextlib import suppress

import psutil
import pytest

from fedrnc.base.processes import kill_tree
from fedrnc.deploy.provision import provision
from tests.deploy.federation import SHORT, Federation
from tests.programs import descendant, fedrnc, result_in, rounds_done, sets, wait_for

pytestmark = pytest.mark.flower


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
        second, end = federation.start_run("--resume"), time.monotonic() + 600
        while second.poll() is None:
            assert time.monotonic() < end, federation.log("site-1")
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
