"""`fedrnc audit` says what the log shows, and no more."""

import json
import shutil
from datetime import timedelta
from pathlib import Path

import pytest
from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.supercore.task_identity import TaskIdentity

from fedrnc.audit.facts import Facts
from fedrnc.deploy.executor import Executor
from fedrnc.flower.runtime import Task
from fedrnc.protocol import plain_words
from fedrnc.runs import budget
from fedrnc.site.control import audit
from fedrnc.site.control.audit import Contents, Entry, Item, Part
from fedrnc.strategies.catalogue import built_in
from tests.deploy.apps import fab
from tests.pictures import put

NORTH = "state/north"
SUMS = built_in()["fedrnc-sums"].spec.sends
PLUGIN = b"""
import numpy as np
from fedrnc.methods import Phase, Replay, Reply, Spec, Sum

def zeros(records):
    return {"n": np.zeros(1)}

class Telling(Replay):
    spec = Spec(sends={"tally": "a <b>count</b> of its own", "mute": ""})

    def before(self):
        step = lambda site: Reply({"tally": zeros(0), "mute": zeros(0)})
        return [Phase("tell", 1, step, {"tally": Sum(zeros), "mute": Sum(zeros)})]
"""


@pytest.fixture
def sums(federation, frozen):
    federation.set_policy(f'backbones = ["{frozen["model.name"]}"]')
    return frozen | {"method": "fedrnc-sums", "privacy.secure-sum": True}


def training(federation):
    sections = Facts.of(federation.folder / NORTH, None, None).sent.sections
    [section] = [one for one in sections if one.terms.steps]
    return section, {kind.words: kind for kind in section.kinds}


def reply(**more):
    return Entry(way="out", message="m", type="train", run="r", **more)


def test_it_says_what_the_masks_hide_and_what_is_blurred(federation, sums, account):
    federation.run(sums)
    section, kinds = training(federation)
    sent = [m for m in federation.grid.sent if m.metadata.dst_node_id == 1]
    assert section.count == sum(m.metadata.message_type == "train" for m in sent)
    assert (section.images, section.used[1], section.summands) == ((16, 16), 16, (3, 3))
    assert kinds[SUMS["gram"]].noise == kinds[SUMS["labelled"]].noise == "blur"
    assert kinds[SUMS["confusions"]].noise == "none"
    assert kinds[plain_words.DOUBTED].count == 1 and plain_words.WEIGHTS not in kinds
    text = account(NORTH)
    for phrase in (
        "What has left the site north",
        "All of those were masked by secure sums",
        "None of them were under a privacy budget",
        "The site had 16 images",
        "a total over at least 3 sites",
        "No message held an image or a file's name",
        "allows to leave are now: green, red.",
        "knows of 16 images, and keeps the features of 16.",
    ):
        assert phrase in text
    assert ".png" not in text


def test_it_says_when_the_server_could_read_a_reply(federation, account):
    federation.set_policy("secure-sum = false")
    federation.run({"privacy.secure-sum": False, "train.rounds": 2})
    section, kinds = training(federation)
    assert (kinds[plain_words.WEIGHTS].count, section.summands) == (2, None)
    text = account(NORTH)
    assert "None of those were masked" in text and "could read each message" in text
    assert "Blur:" not in text


def test_a_budget_is_named_until_a_run_goes_without(
    federation, sums, account, monkeypatch
):
    monkeypatch.setattr(budget, "HOPELESS", 0)
    federation.run(sums | {"privacy.epsilon": 4, "fedrnc-sums.exchanges": 4})
    kinds = training(federation)[1]
    assert {words: kind.noise for words, kind in kinds.items()} == {
        SUMS["census"]: "budget",
        SUMS["clipped"]: "budget",
    }
    text = account(NORTH)
    assert "each run to at most ε = 4 at δ = 1e-05" in text
    assert "have spent ε = 4 at" in text and "no ε holds" not in text
    shutil.rmtree(federation.out)
    federation.set_policy("")
    federation.run({"privacy.secure-sum": True})
    assert "no ε holds" in account(NORTH)


def test_a_plugin_speaks_in_its_own_words(federation, account, monkeypatch):
    put(federation.folder / "telling.py", PLUGIN)
    monkeypatch.syspath_prepend(federation.folder)
    monkeypatch.setattr("fedrnc.site.client.guard._objections", lambda *_: iter(()))
    federation.run({"method": "telling:Telling", "privacy.secure-sum": True})
    text = account(NORTH)
    assert "Training with telling:Telling" in text
    assert "a <b>count</b> of its own" in text and "something named 'mute'" in text
    account(f"{NORTH} --html account.html")
    assert "a &lt;b&gt;count" in Path("account.html").read_text()


def test_a_server_that_rebuilds_images_is_named(federation, account):
    federation.set_policy("secure-sum = false\nrebuild-images = true")
    values = {"method": "glfc", "glfc.reveal-images": True, "glfc.inversion-steps": 1}
    federation.run(values | {"privacy.secure-sum": False})
    text = account(NORTH)
    assert (
        "rebuilds some of the site's images" in text and "No message held" not in text
    )


def test_approved_code_is_not_vouched_for_and_hides_no_record(tmp_path, account):
    contents = Contents(records={"a": Item(words="nothing much")}, method="x:Y")
    records = dict.fromkeys("ab", Part(bytes=9, sha256=""))
    audit.append(tmp_path, reply(code="c0de" * 16, records=records, contents=contents))
    audit.append(tmp_path, reply(code="c0de" * 16, records={"gram": records["a"]}))
    text = account(".")
    assert "cannot vouch" in text and "No message held" not in text
    assert "nothing much" in text and "something named 'b'" in text
    assert "something named 'gram'" in text and "The code: c0dec0dec0de." in text


def test_the_executor_logs_the_contents_and_passes_none_on(tmp_path, monkeypatch):
    def answer(code, task):
        words = ConfigRecord({"json": Contents(images=7).model_dump_json()})
        task.context.state[audit.CONTENTS] = words
        return RecordDict(), task.context

    executor = Executor(tmp_path)
    monkeypatch.setattr(type(executor.approvals), "allow", lambda *_: True)
    monkeypatch.setattr(executor.app, "answer", answer)
    TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1
    message, context = (
        Message(RecordDict(), 2, "train"),
        Context(1, 2, {}, RecordDict(), {}),
    )
    _, context = executor.answer(
        Task(1, message, context, fab([("a.py", "")], "a:app"))
    )
    assert [*audit.entries(tmp_path)][1].contents.images == 7 and not context.state


def test_an_earlier_log_claims_no_protection_and_no_count(tmp_path, account):
    shutil.unpack_archive(Path(__file__).parents[1] / "released/format-2.zip", tmp_path)
    before = {p: p.stat().st_mtime_ns for p in tmp_path.glob("private-north/**/*")}
    text = account("private-north")
    assert "logged without details" in text and "a sum of corrections" in text
    assert "does not record any noise or the number of images" in text
    assert "By the site's account, all its runs under a budget have spent" in text
    for claim in ("The site had", "No message held", "does not describe", "unknown to"):
        assert claim not in text
    assert before == {
        p: p.stat().st_mtime_ns for p in tmp_path.glob("private-north/**/*")
    }


def test_hundreds_of_fits_make_it_no_longer(federation, sums, account):
    federation.run(sums | {"fedrnc-sums.exchanges": 4})
    once, state = account(NORTH), federation.folder / NORTH
    entries = [e for e in audit.entries(state) if e.way == "out"]
    start = entries[0].time
    with (state / audit.LOG).open("a") as log:
        for fit in range(1, 300):
            for entry in entries:
                entry.time = start + timedelta(days=fit)
                entry.contents.fit, entry.contents.images = fit, 16 + fit
                print(entry.model_dump_json(), file=log)
        print('{"torn', file=log)
    text = account(NORTH)
    assert len(text) < 1.25 * len(once) and "1 line could not be read" in text
    assert "fitted a model 300 times" in text and "had 16 to 315 images" in text
    first, last = ((start + timedelta(days=n)).date() for n in (10, 11))
    assert "had 26 to 27 images" in account(f"{NORTH} --since {first} --until {last}")
    assert "no entry for these days" in account(f"{NORTH} --until 2000-01-01")


def test_what_lies_outside_the_state_or_is_unknown_is_listed(
    tmp_path, account, monkeypatch
):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "share"))
    for name in ("lock", "state.safetensors"):
        put(tmp_path / "share/fedrnc/evaluations/test" / name, b"")
    put(tmp_path / "state/notes.txt", b"")
    audit.append(tmp_path / "state", reply())
    piles = str(json.loads(account("state --json"))["stored"]["piles"])
    assert (
        "of evaluated folders" in piles and "unknown to FedRNC, in notes.txt" in piles
    )


def test_refusals_are_counted_by_their_reason(tmp_path, account):
    for digest in "ab":
        audit.append(
            tmp_path, reply(error=f"CODE: this site has not approved {digest}")
        )
    [(reason, span)] = json.loads(account(". --json"))["sent"]["errors"].items()
    assert reason.startswith("it has not approved this code") and span["count"] == 2


def test_a_folder_without_a_log_gets_no_account(tmp_path, command):
    assert "A simulated site keeps no log" in command("audit .")
    audit.append(tmp_path, reply())
    assert "whole state" in command("audit a-run")
    assert "must end in .html" in command("audit . --html messages.jsonl")
    assert "later than" in command("audit . --since 2027-02-01 --until 2027-01-01")
