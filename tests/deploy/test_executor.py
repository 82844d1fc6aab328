"""A site's executor, its warm process and its log, without a SuperNode."""

import errno
import hashlib
import json

import numpy as np
import psutil
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, RecordDict
from flwr.cli.build import build_fab_from_disk
from flwr.supercore.task_identity import TaskIdentity

from fedrnc.deploy import entries, running_app
from fedrnc.deploy.app_code import AppCode
from fedrnc.deploy.executor import Executor
from fedrnc.flower.runtime import Task
from fedrnc.privacy.noise import cost_of
from fedrnc.protocol import wire
from fedrnc.site.control import audit
from fedrnc.site.control.budget import Budget, Release, charge
from tests.deploy.apps import CLIENT, fab, write_app


def message(content=None, kind="query.read"):
    TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1
    return Message(content or RecordDict(), 2, kind)


@pytest.fixture
def site(tmp_path):
    (tmp_path / "state").mkdir()
    yield (executor := Executor(tmp_path / "state"))
    executor.app.release()


@pytest.fixture
def snoop(tmp_path, monkeypatch):
    monkeypatch.setenv("AT_SITE", "1")
    (tmp_path / "secret").write_text("a name")
    return build_fab_from_disk(write_app(tmp_path / "app", tmp_path / "secret"))


def ask(site, bundle, action="read", run=1):
    context = Context(run, 2, {}, RecordDict(), {})
    return site.answer(Task(1, message(kind=f"query.{action}"), context, bundle))[0]


def test_the_process_stays_warm_for_a_run_until_it_is_idle(site, snoop, monkeypatch):
    site.approvals.add(code := AppCode.from_fab(snoop))
    first = ask(site, snoop)["loot"]["pid"]
    site.app.release_if_idle()
    assert ask(site, snoop)["loot"]["pid"] == first
    second = ask(site, snoop, run=2)["loot"]["pid"]
    assert second != first and not psutil.pid_exists(first)
    site.approvals.withdraw(code.digest)
    assert ask(site, snoop, run=2).reason.startswith("CODE: ")
    monkeypatch.setattr(running_app, "IDLE_SECONDS", 0)
    site.app.release_if_idle()
    assert not psutil.pid_exists(second)
    assert not (site.state / running_app.RUNNING).exists()


def test_another_version_runs_in_place_of_the_installed_one(site):
    client = "import os\ndef snoop(_): return 'other'\n" + CLIENT
    other = fab([("fedrnc/__init__.py", ""), ("fedrnc/client_app.py", client)])
    assert ask(site, other).reason.startswith("CODE: ")
    site.approvals.add(AppCode.from_fab(other))
    assert ask(site, other)["loot"]["text"] == "other"


def test_an_app_that_cannot_load_says_no_more_than_that(site):
    broken = fab([("a.py", "raise ValueError('a name')")], "a:app")
    site.approvals.add(AppCode.from_fab(broken))
    reply = ask(site, broken)
    assert (reply.code, reply.reason) == (1, "The app cannot be loaded.")
    assert ask(site, fab([("../a.py", "")])).reason.startswith("CODE: ")


@pytest.mark.parametrize("way", ["in", "out"])
def test_what_cannot_be_logged_does_not_leave(site, snoop, tmp_path, monkeypatch, way):
    def append(state, entry):
        if entry.way == way:
            raise OSError(errno.ENOSPC, "No space left on device")

    site.approvals.add(AppCode.from_fab(snoop))
    monkeypatch.setattr(audit, "append", append)
    assert ask(site, snoop).reason == "DISK_FULL"
    assert (tmp_path / "in-handler").exists() == (way == "out")


def test_an_entry_has_names_shapes_and_digests_but_no_values():
    weights = {"a": np.ones((2, 3)), "b": np.ones((2, 3)), "c": np.array(1.0)}
    header = json.dumps({"run": "r-1", "phase": "warm-up", "classes": ["wolf"]})
    content = wire.content(None, wire.array_records({"weights": weights}))
    content[wire.HEADER] = ConfigRecord({"json": header})
    asked = entries.of_message(message(content, "train"))
    for entry in (asked, entries.of_reply(asked, content, None)):
        assert (entry.type, entry.run, entry.phase) == ("train", "r-1", "warm-up")
        assert entry.header.bytes == len(header)
        assert entry.header.sha256 == hashlib.sha256(header.encode()).hexdigest()
        [(name, part)] = entry.records.items()
        assert (name, part.shapes) == ("weights", {"2x3": 2, "scalar": 1})
        packed = content["weights"][wire.PACKED].data
        assert part.sha256 == hashlib.sha256(packed).hexdigest()
        assert "wolf" not in entry.model_dump_json()


@pytest.mark.parametrize(
    "header", ["[1]", "[" * 10**5, '{"run": "\\ud800\\n", "phase": 3}', 7], ids=range(4)
)
def test_any_message_gets_a_small_entry(tmp_path, header):
    rubbish = Array("uint8", (12,), wire.PACKED, b"\x04" + bytes(7) + b"[{}]")
    content = RecordDict(
        {
            wire.HEADER: ConfigRecord({"json": header}),
            "x" * 10**5: ArrayRecord({wire.PACKED: rubbish}),
            "plain": ArrayRecord([np.zeros(n) for n in range(500)]),
            **{str(number): ConfigRecord() for number in range(500)},
        }
    )
    audit.append(tmp_path, entries.of_message(message(content)))
    [entry] = audit.entries(tmp_path)
    assert sum(entry.records["plain"].shapes.values()) == 500
    assert (tmp_path / audit.LOG).stat().st_size < 15_000


def test_status_sums_up_a_site_that_has_only_refused(site, snoop, command, capsys):
    reason = ask(site, snoop).reason
    before = (log := site.state / audit.LOG).read_bytes() + b'{"format": 1, "ti'
    log.write_bytes(before)  # as after a power cut
    ask(site, snoop)
    assert log.read_bytes().startswith(before) and log.stat().st_mode & 0o077 == 0
    assert command("status state --json") == 0
    summary = json.loads(capsys.readouterr().out)["log"]
    assert (summary["messages"], summary["replies"], summary["unreadable"]) == (2, 2, 1)
    assert summary["errors"] == {reason: 2} and summary["records_sent"] == {}
    assert command("status state") == 0
    assert f"2 time(s): {reason}" in capsys.readouterr().out


def test_status_shows_the_budget_that_is_spent(tmp_path, command, capsys):
    charge(tmp_path, Release(run="a", cost=cost_of(2, 1e-5)), Budget(4, 1e-5))
    assert command("status .") == 0
    assert "spent: epsilon 2 at delta 1e-05." in capsys.readouterr().out


def test_an_empty_value_is_counted_and_logged():
    content = RecordDict({"odd": ConfigRecord({"text": "", "list": []})})
    part = entries.of_message(message(content)).records["odd"]
    assert part.bytes == wire.size(content) > 0
