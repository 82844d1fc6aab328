"""One patient's images stay together, in the hold-out and in the folds."""

import json
from collections import defaultdict

import numpy as np

from fedrnc.site.client.sources import OwnFolder
from fedrnc.site.folder.snapshot import FolderSnapshot
from fedrnc.site.store.folders import StateFolders
from fedrnc.site.store.plan import PlanOutline
from fedrnc.site.store.samples import packed, unpacked
from fedrnc.strategies.checks import build_settings
from fedrnc.strategies.fedrnc.sums import folds
from tests.pictures import noise, put

SETTINGS = build_settings({"data.size": 16, "data.hold-out": 0.3})


def visit(root, task, numbers, column="patient_id"):
    """Image n is of patient n % 12, who keeps one label."""
    for n in numbers:
        put(root / task / f"{n}.png", noise(16, 16, n))
    lines = (f"{n}.png,{'ab'[n % 2]},P{n % 12}" for n in numbers)
    put(
        root / task / "labels.csv", "\n".join([f"file,label,{column}", *lines]).encode()
    )


def split(tmp_path, before=()):
    outline = PlanOutline(root=tmp_path / "site", settings=SETTINGS)
    folders = StateFolders(tmp_path, tmp_path)
    return FolderSnapshot.of(folders, outline, None).split([*before])[0]


def by_patient(samples, values):
    found = defaultdict(set)
    for sample, value in zip(samples, values, strict=True):
        found[int(sample.file[2:-4]) % 12].add(value)
    return found


def test_no_patient_is_on_both_sides_or_in_two_folds(tmp_path):
    visit(tmp_path / "site", "1", range(60))
    samples = split(tmp_path)
    sides = by_patient(samples, (s.held_out for s in samples))
    assert {*map(frozenset, sides.values())} == {frozenset([0]), frozenset([1])}

    features = np.random.default_rng(0).normal(size=(60, 8)).astype("f4")
    labels = np.array([sample.given == "a" for sample in samples], int)
    groups = folds.near_copies(features, labels, np.array([s.group for s in samples]))[
        1
    ]
    chosen = folds.folds_of(groups, features, labels, 3).tolist()
    assert {*map(len, by_patient(samples, chosen).values())} == {1} and {*chosen} != {0}


def test_only_a_declared_group_has_an_owner(tmp_path):
    visit(tmp_path / "site", "1", range(24))
    samples = unpacked(packed(split(tmp_path)))
    owners = by_patient(samples, (sample.owner for sample in samples)).values()
    assert len({*map(frozenset, owners)}) == 12 and {*map(len, owners)} == {1}
    visit(tmp_path / "site", "1", range(24), "note")
    assert {len(row) for row in json.loads(bytes(packed(split(tmp_path))))} == {9}


def test_a_patient_keeps_the_side_of_a_task_that_is_gone(tmp_path):
    visit(tmp_path / "site", "1", range(60))
    first = split(tmp_path)
    (tmp_path / "site/1").rename(tmp_path / "archive")
    visit(tmp_path / "site", "2", range(60, 120))
    both = first + split(tmp_path, first)
    assert {*map(len, by_patient(both, (s.held_out for s in both)).values())} == {1}


def test_naming_the_groups_makes_a_refit_learn_anew(tmp_path, frozen):
    values = frozen | {"method": "fedrnc-sums", "data.hold-out": 0}
    site = OwnFolder("a", tmp_path / "site", StateFolders(tmp_path, tmp_path))
    revisions = []
    for column in ("note", "note", "patient_id"):
        visit(site.path, "1", range(24), column)
        revisions.append(site.scan(build_settings(values), None).revision)
    assert revisions[0] == revisions[1] != revisions[2]
