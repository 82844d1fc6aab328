"""`fedrnc site --check` and a removal, against a real server and a running site."""

import json
import os
import shutil
import socket
from contextlib import suppress
from datetime import timedelta
from threading import Thread
from unittest.mock import patch

import pytest

from fedrnc.base.processes import free_port
from fedrnc.deploy import calls
from fedrnc.deploy.checks import connection
from fedrnc.deploy.presence import Presence
from fedrnc.deploy.provision import provision
from fedrnc.site.control import audit, classes
from tests import farm
from tests.deploy.federation import Federation
from tests.programs import printed_by, wait_for

pytestmark = pytest.mark.flower


@pytest.fixture(scope="module")
def federation(tmp_path_factory):
    folder = tmp_path_factory.mktemp("check")
    for colour in ("red", "blue"):
        farm.add(folder / "images" / colour, colour, 6)
    with Federation(folder, ["north", "south", "west"]) as federation:
        federation.start_server()
        federation.site = federation.start_site("north", folder / "images")
        wait_for(lambda: Presence.load(folder / "server").sites["north"].connected)
        yield federation


@pytest.fixture
def check(federation, command, capsys, tmp_path):
    """Checks south, which is sound, and returns the lines that are not `ok`."""
    shutil.copytree(federation.folder / "keys/sites/south", tmp_path / "keys")
    shutil.copytree(federation.folder / "images", tmp_path / "images")
    classes.confirm(tmp_path / "state", ["red", "blue"])

    def call(options="", keys="keys"):
        status = command(
            f"site {keys} --check --server 127.0.0.1:{federation.port} --data images "
            f"--state state --port {free_port()} --preset own-data {options}"
        )
        *lines, last = capsys.readouterr().out.splitlines()
        words = (line.split(maxsplit=2) for line in lines)
        found = {topic: text for mark, topic, text in words if mark == "FAILED"}
        assert (status, last == "The site is ready.") == (bool(found), not found)
        assert len(lines) == 12
        return found

    with patch.dict(os.environ):
        yield call


def only(found, topic):
    assert [*found] == [topic]
    return found[topic]


def test_a_running_site_is_checked_and_left_alone(federation, check):
    folder = federation.folder
    wait_for(lambda: (folder / "north/changes.json").exists())
    files = {*(folder / "north").rglob("*")}
    [port] = [word for word in federation.site.args if str(word).startswith("--port=")]
    assert (
        check(f"--state {folder / 'north'} {port}", folder / "keys/sites/north") == {}
    )
    assert files == {*(folder / "north").rglob("*")}
    assert federation.site.poll() is None
    assert "choose another --port" in only(check(port), "state")
    sites = json.loads(printed_by("status", folder / "server", "--json"))["sites"]
    assert sites["north"]["connected"] and sites["north"]["same_code"]
    assert sites["south"]["last_seen"] is None
    told = [entry.type for entry in audit.entries(folder / "north")]
    assert told.count("release") == 1


def test_each_obstacle_on_the_way_to_the_server_is_named(federation, check, tmp_path):
    assert "nothing listens" in only(check(f"--server 127.0.0.1:{free_port()}"), "port")
    silence = calls.UnreachableError("", "UNAVAILABLE", "")
    with patch.object(connection, "ask", return_value=silence):  # it would ask the DNS
        assert "not a known host" in only(check("--server a..b"), "name")
        found = check(f"--server 127.1:{federation.port}")  # the same address
        assert "--host 127.1" in only(found, "certificate")
        assert "no_proxy" in only(check(), "port")
    with socket.create_server(("127.0.0.1", 0)) as other:

        def hang_up():
            with suppress(OSError):
                while True:
                    other.accept()[0].close()

        Thread(target=hang_up, daemon=True).start()
        found = check(f"--server 127.0.0.1:{other.getsockname()[1]}")
    assert "another program" in only(found, "port")
    provision(tmp_path / "other", ["a"], [])
    found = check(keys=tmp_path / "other/sites/a")
    assert "not from this site's authority" in only(found, "certificate")
    shutil.copy(tmp_path / "other/sites/a/node.key", tmp_path / "keys")
    assert "does not know this site's key" in only(check(), "key")


@pytest.mark.parametrize(
    ("seconds", "words"), [(8, "8 s ahead"), (-400, "400 s behind")]
)
def test_a_wrong_clock_is_measured(check, monkeypatch, seconds, words):
    def shifted(*arguments, ask=connection.ask):
        standing = ask(*arguments)
        time = standing.time - timedelta(seconds=seconds)
        return standing.model_copy(update={"time": time})

    monkeypatch.setattr(connection, "ask", shifted)
    assert words in only(check(), "clock")


def test_other_code_is_found_under_the_same_version(check, monkeypatch):
    ours = calls.installed().model_copy(update={"code": "0" * 12})
    monkeypatch.setattr(calls, "installed", lambda: ours)
    assert "other code under that number" in only(check(), "version")


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        ("min-pears = 1", "min-pears"),
        ("methods = ['icarl']", "does not allow this method"),
        ("min-peers = 3", "the server has 2 other"),
    ],
)
def test_a_policy_that_would_refuse_the_run_is_named(check, tmp_path, policy, words):
    (tmp_path / "keys/policy.toml").write_text(policy)
    assert words in only(check(), "policy")


def test_the_backbone_and_the_data_are_opened(check, tmp_path):
    (model := tmp_path / "model").mkdir()
    (tmp_path / "keys/policy.toml").write_text(f"backbones = ['{model}']")
    farm.add(tmp_path / "images/green", "green", 6)
    found = check(f"--set model.name={model}")
    assert [*found] == ["backbone", "classes"] and "config.json" in found["backbone"]
    assert found["classes"].startswith("green may not leave")
    (tmp_path / "empty").mkdir()
    (tmp_path / "keys/policy.toml").unlink()
    assert "no usable image" in only(check("--data empty"), "data")


def test_one_command_adds_and_removes_and_the_removed_site_stops(federation, command):
    """The last test, since north stays away."""
    folder, server = federation.folder, f"--server 127.0.0.1:{federation.port}"
    shutil.copytree(folder / "keys", "far")
    assert "leave out any scheme" in command(
        "provision far --site e --server https://a"
    )
    down = f"--server 127.0.0.1:{free_port()}"
    assert "The keys are made" in command(f"provision far --site east {down}")
    assert command(f"provision far --remove north {server}") == 0
    assert [*Presence.load(folder / "server").sites] == ["east", "south", "west"]
    assert federation.site.wait(timeout=60) == 3
    *_, last = federation.log("north").splitlines()
    assert last.startswith("The site north was removed")
    assert "Traceback" not in federation.log("north")
    assert "Error:" not in federation.log("north")
    for keys, state in [(folder / "keys", folder / "north"), ("far", "new")]:
        assert command(f"site {keys}/sites/north {down} --data . --state {state}") == 3
