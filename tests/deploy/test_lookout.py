"""What a deployed site tells of its changes, and when."""

import os

import pytest

from fedrnc.deploy.lookout import Lookout
from fedrnc.protocol.changes import Changes
from fedrnc.site.control import audit, classes
from fedrnc.site.folder.stamps import reading
from tests import farm
from tests.provisioned import Provisioned


@pytest.fixture
def lookout(tmp_path):
    farm.add(tmp_path / "data/red", "red", 3)
    (tmp_path / "state").mkdir()
    return Lookout(tmp_path / "data", tmp_path / "state")


def settled(lookout):
    lookout.look()
    lookout.look()
    return lookout.changes


def replace_keeping_size_and_time(file):
    before = file.stat()
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        file.write_bytes(bytes(before.st_size))
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "change",
    [
        lambda data: farm.add(data / "blue", "blue", 1),
        lambda data: (data / "red/red-0.png").unlink(),
        lambda data: farm.move(data, "red/red-0.png", "blue/red-0.png"),
        lambda data: replace_keeping_size_and_time(data / "red/red-0.png"),
        lambda data: (data / "fedrnc.toml").touch(),
        lambda data: data.rename(data.with_name("unmounted")),
    ],
)
def test_a_change_gets_a_new_mark_once_it_has_settled(lookout, change):
    first = settled(lookout)
    change(lookout.data)
    lookout.look()
    assert lookout.changes == Changes(state="copying")
    assert settled(lookout).mark not in ("", first.mark)


def test_looks_clutter_and_restarts_tell_and_write_nothing_new(lookout):
    first = settled(lookout)
    files = {file: file.read_bytes() for file in lookout.state.iterdir()}
    (lookout.data / ".DS_Store").touch()
    assert settled(lookout) == first
    assert files == {file: file.read_bytes() for file in lookout.state.iterdir()}
    assert [entry.type for entry in audit.entries(lookout.state)] == ["changes"]
    assert settled(Lookout(lookout.data, lookout.state)) == first


def test_a_file_that_only_a_run_saw_is_a_change(lookout):
    first = settled(lookout)
    farm.add(lookout.data / "red", "blue", 1)
    with reading(lookout.data, lookout.state):
        (lookout.data / "red/blue-0.png").unlink()
    assert settled(lookout).mark != first.mark


def test_confirming_a_class_gives_a_new_mark(lookout):
    first = settled(lookout)
    classes.confirm(lookout.state, ["red"])
    assert settled(lookout).mark != first.mark


@pytest.mark.parametrize("policy", ["tell-changes = false", "epsilon = 4", "oops = 1"])
def test_a_policy_can_keep_changes_untold(lookout, tmp_path, policy):
    lookout.policy = tmp_path / "policy.toml"
    lookout.policy.write_text(policy)
    assert settled(lookout) == Changes(state="untold", mark="")


def test_what_cannot_be_logged_is_not_told(lookout):
    (lookout.state / audit.LOG).mkdir()
    assert settled(lookout) == Changes(state="untold", mark="")


def test_a_decision_waits_until_a_run_has_read_it(tmp_path, monkeypatch):
    federation = Provisioned(tmp_path, monkeypatch)
    federation.run()
    lookout = Lookout(tmp_path / "sites/north", tmp_path / "state/north")
    assert settled(lookout).state == "none"
    farm.decide(tmp_path, lookout.state, ["1/red/red-8.png,exclude,"])
    farm.move(lookout.data, "1/red/red-8.png", "1/red/renamed.png")
    assert (waiting := settled(lookout)).state == "waiting"
    federation.run(resume=True)
    assert settled(lookout) == Changes(state="none", mark=waiting.mark)
