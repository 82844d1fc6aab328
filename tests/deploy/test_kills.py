"""A whole run on a real SuperLink and real SuperNodes, through kills."""

import psutil
import pytest

from fedrnc.base.processes import kill_tree
from fedrnc.deploy.provision import provision
from fedrnc.flower.app_runner import RESTARTED
from fedrnc.launch.stream import FROM_CHECKPOINT
from tests.deploy.federation import SHORT, Federation
from tests.grid import DirectGrid, run
from tests.programs import (
    descendant,
    family,
    is_alive,
    result_in,
    rounds_done,
    sets,
    wait_for,
)

pytestmark = pytest.mark.flower

LONGER = SHORT | {"train.rounds": 5}


def test_a_secure_federation_survives_kills_and_matches_the_simulation(tmp_path):
    out = tmp_path / "run"
    with Federation(tmp_path) as federation:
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
        assert "does not know this site's key" in federation.log("unknown")
        listening = psutil.Process(descendant(server, "guarded_link").pid)
        addresses = {
            c.laddr for c in listening.net_connections() if c.status == "LISTEN"
        }
        assert ("127.0.0.1", federation.control_port) in addresses

        federation.start_site("site-1")
        site = federation.start_site("site-2")
        options = sets(LONGER | {"data.test": tmp_path / "data/test"})
        cli = federation.start_run(*options)

        def another_round():
            done = rounds_done(out)
            wait_for(lambda: rounds_done(out) > done or cli.poll() is not None)
            assert cli.poll() is None, cli.stdout.read()

        another_round()
        kill_tree(site.pid)
        descendant(server, "flwr-serverapp").kill()
        federation.start_site("site-2")
        assert "was killed" in next(s for s in cli.stdout if FROM_CHECKPOINT in s)

        another_round()
        orphans = family(server)
        server.kill()
        wait_for(lambda: not any(map(is_alive, orphans)), 20)
        server = federation.start_server()
        assert RESTARTED in next(s for s in cli.stdout if FROM_CHECKPOINT in s)

        another_round()
        cli.kill()
        (abandoned := descendant(server, "flwr-serverapp")).suspend()  # with its lock
        cli = federation.start_run("--resume")
        said = cli.stdout.read()
        assert cli.wait() == 0 and not is_alive(abandoned), said
        assert len([*tmp_path.glob("server/apps/*")]) == 1
        assert "HTTP/1.1" not in federation.log("server")  # a line for every poll

    result = result_in(out)
    secure = LONGER | {"privacy.secure-sum": True}
    simulated = run(tmp_path / "simulated", secure, DirectGrid.simulating(2))
    assert result["weights_sha256"] == simulated["weights_sha256"]
    assert result["left_out"] == {}
