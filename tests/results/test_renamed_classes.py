"""A class keeps its history under a new name, and advice keeps the names in force."""

import re
import shlex

import pytest

from fedrnc.settings.naming import Naming
from fedrnc.strategies.checks import build_settings
from tests import farm


@pytest.fixture
def values(tmp_path, frozen):
    """Two classes of the first task cannot be told apart."""
    for folder, colour, start in [
        ("north/1/red", "red", 0),
        ("north/1/green", "green", 0),
        ("south/1/rot", "red", 30),
        ("south/1/green", "green", 30),
        ("north/2/blue", "blue", 0),
        ("south/2/blues", "blue", 30),
    ]:
        farm.add(tmp_path / "sites" / folder, colour, 16, start, farm.patchwork)
    return frozen | {"method": "fedrnc-sums", "fedrnc-sums.exchanges": 3}


def test_a_renamed_or_merged_class_keeps_its_history(tmp_path, values):
    first = farm.train(tmp_path, values)
    before = first["per_task"][0]["class_accuracy"]

    def resume(rules):
        result = farm.train(tmp_path, values | {"classes.rename": rules}, resume=True)
        return result, result["per_task"][0]["class_accuracy"]

    renamed, history = resume("green=lime")
    assert history == {
        "lime": before["green"],
        "red": before["red"],
        "rot": before["rot"],
    }
    assert renamed["per_task"][0]["accuracy"] == pytest.approx(
        first["per_task"][0]["accuracy"]
    )

    merged, history = resume("red=ruby,rot=ruby")
    mean = (before["red"] + before["rot"]) / 2
    assert history == {"green": before["green"], "ruby": pytest.approx(mean)}
    last = merged["per_task"][1]
    earlier = (last["class_accuracy"]["green"] + last["class_accuracy"]["ruby"]) / 2
    assert merged["stability"] == last["earlier"] == pytest.approx(earlier)

    # The advice on the other pair, followed as it stands, keeps that merge.
    [advice] = [text for text in merged["warnings"] if "are one class" in text]
    rules = shlex.split(re.search("--set (.*)", advice)[1])[0].partition("=")[2]
    followed, _ = resume(rules)
    assert len(followed["classes"]) == 3 and "ruby" in followed["classes"]


def test_a_class_whose_folder_was_renamed_does_not_count_as_new(tmp_path, values):
    farm.train(tmp_path, values)
    farm.move(tmp_path / "sites", "south/1/rot", "south/1/rouge")
    result = farm.train(tmp_path, values, resume=True)
    first, last = (task["class_accuracy"] for task in result["per_task"])
    assert {*first} == {"red", "green"}
    earlier = (last["red"] + last["green"] + last["rouge"]) / 3
    assert result["stability"] == pytest.approx(earlier)


@pytest.mark.parametrize(
    ("rules", "name", "into", "wanted"),
    [
        ("", "a", "b", "a=b"),
        ("a=b", "c", "d", "a=b,c=d"),
        ("a=b", "b", "c", "a=c,b=c"),
        ("a=x,b=x", "x", "c", "a=c,b=c"),
        ("a=b", "c", "a", "a=b,c=b"),
    ],
)
def test_advice_to_merge_extends_the_rules(rules, name, into, wanted):
    naming = Naming(build_settings({"classes.rename": rules}))
    assert naming.merging([name], into, own="abcd") == f"--set classes.rename={wanted}"
