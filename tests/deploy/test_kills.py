"""A whole run on a real SuperLink and real SuperNodes, through kills."""

import psutil
import pytest

from fedrnc.base.processes import kill_tree
from fedrnc.deploy.provision import provision
from fedrnc.launch.stream import CARRYING_ON
from tests.clocks import LOSES_THE_RUN, WallClock
from tests.deploy.federation import SHORT, Federation
from tests.grid import DirectGrid, run
from tests.programs import descendant, result_in, rounds_done, sets, wait_for

pytestmark = pytest.mark.flower


def test_a_secure_federation_survives_kills_and_matches_the_simulation(tmp_path):
    out = tmp_path / "run"
    clock = WallClock(tmp_path / "clock")
    clock.customize("if is_in('run'): clock.time = time.time")  # as on another machine
    with Federation(tmp_path, clock=clock) as federation:
        # The stranger's key is admitted once, then taken off the server's list.
        server = federation.start_server()
        server.terminate()
        server.wait()
        key = (stranger := tmp_path / "keys/sites/stranger/node.key").read_bytes()
        provision(tmp_path / "keys", [], [], removed=["stranger"])
        stranger.write_bytes(key)
        provision(tmp_path / "other", ["unknown"], [])
        unknown = tmp_path / "keys/sites/unknown"
        (tmp_path / "other/sites/unknown").rename(unknown)
        (unknown / "ca.crt").write_bytes((tmp_path / "keys/ca/ca.crt").read_bytes())
        server = federation.start_server()

        refused = [federation.start_site(n, "site-1") for n in ("stranger", "unknown")]
        assert [site.wait(timeout=120) for site in refused] == [3, 1]
        assert "Failed to activate SuperNode" in federation.log("unknown")
        listening = psutil.Process(descendant(server, "guarded_link").pid)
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
        # Flower now gives up the run, and the connection that keeps the site out.
        clock.jump(LOSES_THE_RUN)
        federation.start_site("site-2")
        said = first.stdout.read()
        assert first.wait() == 0 and said.count(CARRYING_ON.text) == 1, said

    result = result_in(out)
    secure = SHORT | {"privacy.secure-sum": True}
    simulated = run(tmp_path / "simulated", secure, DirectGrid.simulating(2))
    assert result["weights_sha256"] == simulated["weights_sha256"]
    assert result["left_out"] == {}
