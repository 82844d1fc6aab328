"""Stored files come back whole, or are refused for the right reason."""

import shutil

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from pydantic import BaseModel, RootModel

from fedrnc import storage
from fedrnc.base.errors import UserError
from fedrnc.runs.checkpoint import CHECKPOINT, Checkpoint
from fedrnc.site.control.budget import BUDGET, Account
from fedrnc.site.store.state import STATE, SiteState
from tests.grid import run

Anything = RootModel[dict]
NAMES = st.text("a/%2F5:é ", max_size=4)


class Nothing(BaseModel):
    pass


@given(st.dictionaries(NAMES, st.dictionaries(NAMES, st.integers(0, 9), max_size=3)))
@example({"a/b": {"c": 1}, "a": {"b/c": 2, "b%2Fc": 3}, "empty": {}})
def test_records_come_back_under_their_names(tmp_path_factory, records):
    path = tmp_path_factory.getbasetemp() / "records"
    storage.save_records(path, Nothing(), records)
    assert storage.load_records(path, Nothing)[1] == records


def test_a_number_as_a_key_comes_back_as_text(tmp_path):
    storage.save_records(tmp_path / "x", Nothing(), {"means": {3: np.ones(1)}})
    assert storage.load_records(tmp_path / "x", Nothing)[1] == {"means": {"3": 1}}


def test_format_1_escaped_no_name(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(storage.files, "FORMAT", 1)
        storage.save(tmp_path / "x", Nothing(), {"a/b%2F/100%25": np.ones(1)})
    assert storage.load_records(tmp_path / "x", Nothing)[1] == {"a/b%2F": {"100%25": 1}}


def rewrite(path, change):
    header, arrays = storage.load(path, Anything)
    change(header.root, arrays)
    storage.save(path, header, arrays)


@pytest.fixture
def out(unbroken, tmp_path):
    return shutil.copytree(unbroken[0], tmp_path / "run")


@pytest.mark.parametrize(
    ("section", "key"), [("weather", "rain"), ("train", "warmth"), ("ewc", "more")]
)
def test_a_run_with_a_setting_that_we_lack_asks_for_an_upgrade(out, section, key):
    rewrite(
        out / CHECKPOINT,
        lambda header, _: header["settings"].setdefault(section, {}).update({key: 1}),
    )
    with pytest.raises(UserError, match=f"newer FedRNC, which has .*{section}.{key};"):
        run(out, resume=True)


def test_a_run_from_before_a_method_was_added_resumes(out, unbroken):
    rewrite(out / CHECKPOINT, lambda header, _: header["settings"].pop("ewc"))
    assert run(out, resume=True)["config"] == unbroken[1]["config"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda _, a: a.pop("ledger/decided"), "lacks the column 'decided'"),
        (lambda _, a: a.update({"ledger/held": np.ones(1, bool)}), "'held' does not"),
        (lambda _, a: a.update({"ledger/more": np.ones(1)}), "from a newer FedRNC"),
        (lambda _, a: a.pop("buffer/images"), "buffer does not fit"),
    ],
)
def test_a_sites_state_must_be_whole(out, change, message):
    rewrite(out / "sites/site-1" / STATE, change)
    with pytest.raises(UserError, match=message):
        SiteState.load(out / "sites/site-1")


def test_a_checkpoint_must_have_weights(out):
    rewrite(out / CHECKPOINT, lambda _, arrays: arrays.clear())
    with pytest.raises(UserError, match="has no weights"):
        Checkpoint.load(out)


@pytest.mark.parametrize("link", ["unmounted/budget", BUDGET])
def test_an_unreadable_account_is_not_an_empty_one(tmp_path, link):
    assert Account.load(tmp_path).releases == []
    (tmp_path / BUDGET).symlink_to(link)
    with pytest.raises(OSError):
        Account.load(tmp_path)
