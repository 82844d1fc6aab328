"""What `fedrnc server` and `fedrnc site` check before Flower starts."""

import os
import re

from flwr.common.config import parse_config_args

from fedrnc.base.folders import sole_site
from fedrnc.base.processes import free_port
from fedrnc.deploy.provision import provision
from fedrnc.deploy.site import as_option, node_config
from fedrnc.site.control.policy import POLICY, TEMPLATE
from tests.programs import ROOT


def test_a_server_without_a_sites_certificate_does_not_start(tmp_path, command):
    provision(tmp_path / "keys", ["a", "b"], [])
    (tmp_path / "keys/server/sites/b.crt").unlink()
    error = command("server keys/server --state state")
    assert "no certificate for b;" in error and "`fedrnc provision DIR`" in error


def test_any_path_reaches_the_node_config_whole(tmp_path):
    provision(tmp_path, ["Zoë s"], [])
    keys, data = tmp_path / "sites/Zoë s", tmp_path / 'it\'s "a=b" \\ c'
    data.mkdir()
    config = node_config(keys, data, tmp_path / "state", None, None)
    assert parse_config_args([as_option(config)]) == config
    assert (config["site"], config["data"]) == ("Zoë s", str(data.resolve()))
    assert (config["keys"], config["policy"]) == (str(keys), str(keys / POLICY))
    (keys / POLICY).unlink()
    assert "policy" not in node_config(keys, data, tmp_path / "state", None, None)


def test_a_policy_that_cannot_be_read_stops_the_site(tmp_path, command, capsys):
    provision(tmp_path / "keys", ["a"], [])
    (tmp_path / "data").mkdir()
    line = "site keys/sites/a --server 127.0.0.1:1 --data data --state state"
    assert "missing.toml" in command(f"{line} --policy missing.toml")
    (policy := tmp_path / "keys/sites/a" / POLICY).write_text("min-pears = 3")
    assert "min-pears" in command(line)
    policy.unlink()
    policy.symlink_to(tmp_path / "gone")
    assert POLICY in command(line)
    assert command("policy") == 0 and capsys.readouterr().out == TEMPLATE


def test_a_state_folder_has_one_site(tmp_path, command, monkeypatch):
    provision(tmp_path / "keys", ["a"], [])
    (tmp_path / "data").mkdir()
    monkeypatch.setattr(os, "environ", {**os.environ})
    line = f"site keys/sites/a --server 127.0.0.1:{free_port()} --port {free_port()}"
    with sole_site(tmp_path / "state"):
        assert "another `fedrnc site`" in command(f"{line} --data data --state state")


def test_the_compose_demo_publishes_on_loopback_only():
    published = re.findall("ports: (.*)", (ROOT / "docker-compose.yml").read_text())
    assert published == ['["${FEDRNC_PORT:-127.0.0.1:9092}:9092"]']
