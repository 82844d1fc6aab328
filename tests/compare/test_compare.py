"""`fedrnc compare`, simulated and at provisioned sites."""

import json
import os
import shlex
from contextlib import suppress

import pytest

from fedrnc.base.errors import UserError
from fedrnc.cli import compare
from fedrnc.compare import comparison
from fedrnc.compare.candidates import candidates_of
from fedrnc.deploy.site import node_config
from fedrnc.launch import flower
from fedrnc.protocol import plain_words
from fedrnc.site.control import audit
from fedrnc.site.control.budget import Budget, Release, charge
from fedrnc.site.store.trials import DAYS, Answers
from tests import farm
from tests.backbones import save_vit
from tests.comparing import compared
from tests.consortium import SUMS, Consortium
from tests.grid import DirectGrid, request_in, serve, simulate_directly
from tests.provisioned import NODES

SMALL = SUMS | {"data.size": 32, "device": "cpu", "fedrnc-sums.exchanges": 10}


class Deployed(Consortium):
    def __init__(self, folder, monkeypatch, frozen):
        super().__init__(folder, monkeypatch, frozen, ["north", "south"])
        self.intercept, self.grids = None, []
        monkeypatch.setattr(compare, "server_workdir", lambda: folder)
        monkeypatch.setattr(comparison.launch, "run", self.launch)

    def launch(self, job, **_):
        homes = [self.folder / part for part in ("keys/sites", "sites", "state")]
        nodes = {
            NODES[name]: node_config(*(home / name for home in homes), None, None)
            for name in self.names
        }
        self.grids.append(grid := DirectGrid(nodes, self.intercept))
        grid.logging = True
        serve({"job": job.model_dump_json()}, grid)

    def compare(self, *tried):
        values = self.values | SMALL | {"federation.patience": 0}
        return compared(values, *tried, out=self.folder / "c", superlink="federation")

    def files(self):
        """All of a site's state but what any run adds to."""
        shared = ("trials", "messages", "images-", "budget")
        return {
            path: path.read_bytes()
            for path in self.state("north").rglob("*")
            if path.is_file()
            and not str(path.relative_to(self.state("north"))).startswith(shared)
        }


@pytest.fixture
def sites(tmp_path, monkeypatch, frozen):
    return Deployed(tmp_path, monkeypatch, frozen)


def test_a_simulation_is_ranked_and_its_command_runs(
    tmp_path, frozen, monkeypatch, command, capsys
):
    monkeypatch.setattr(flower, "simulate", simulate_directly)
    for place, site in enumerate(["north", "south"]):
        for colour in ("red", "blue"):
            folder = tmp_path / "sites" / site / colour
            farm.add(folder, colour, 12, 12 * place, farm.patchwork)
    farm.add(tmp_path / "sites/north/red", "blue", 2, 50, farm.patchwork)
    values = frozen | SMALL | {"data.sites": "sites"}
    options = " ".join(f"--set {key}={value}" for key, value in values.items())
    assert not command(f"compare {options} --try 16 --try {tmp_path}/none")
    printed, said = capsys.readouterr()
    assert "the sites' 50 images" in said and "Left out: none at 32: " in printed
    assert printed.count("96.2%") == 2  # the two wrong labels count against both
    assert {path.name for path in (tmp_path / "runs/compare").glob("[!.]*")} == {
        "comparison.json",
        "trials",
    }
    assert not command(" ".join(shlex.split(printed.splitlines()[-1])[1:]))

    monkeypatch.setattr(flower, "simulate", None)  # nothing is fitted again
    assert not command(f"compare {options} --try 16")
    assert "classes.drop: the comparison in" in command(
        f"compare {options} --try 16 --set classes.drop=red"
    )


def test_a_deployment_sends_masked_sums_and_keeps_its_run_as_it_was(sites, tmp_path):
    sites.fit()
    farm.decide(tmp_path, sites.state("north"), ["1/red/red-0.png,exclude,"])
    before, other = sites.files(), save_vit(tmp_path / "other", seed=1)
    verdict = sites.compare("24", other)
    assert sites.files() == before and sites.everywhere() == ([1], 1)
    assert [one["images"] for one in verdict["candidates"]] == [47, 47]
    assert "its policy does not list" in verdict["left_out"]["other at 32"]
    assert verdict["command"].endswith("--superlink federation")

    [kept] = (sites.state("north") / "trials").iterdir()
    assert sorted(path.stem for path in kept.iterdir()) == ["answers-0", "answers-1"]
    lines = audit.entries(sites.state("north"))
    sent = [one.contents for one in lines if one.phase == "pairing" and one.contents]
    assert [one.summands for one in sent] == [2, 2]
    assert [item.words for item in sent[0].records.values()] == [plain_words.PAIRED]

    names = json.dumps([sites.values["model.name"], other])
    sites.set_policy(f"backbones = {names}\nblur = false")
    sites.add("south", "red", "red", 1)
    verdict = sites.compare("24", other)
    assert len(verdict["candidates"]) == 3 and "changed" in verdict["notes"][0]

    for path in [kept, *kept.iterdir()]:
        os.utime(path, (0, path.stat().st_mtime - DAYS * 24 * 3600 - 1))
    sites.fit()
    assert Answers.load(kept, 0) is None


def test_an_interrupted_comparison_carries_on_where_it_was(sites):
    def stop(message, answer):
        reply, request = answer(), request_in(message)
        if request and request.phase == "pairing" and request.settings.trial.number:
            raise KeyboardInterrupt
        return reply

    sites.intercept = stop
    with suppress(SystemExit):
        sites.compare("24")
    sites.intercept = None
    verdict = sites.compare("24")
    asked = filter(None, map(request_in, sites.grids[-1].sent))
    assert {request.phase for request in asked} == {"pairing"} and len(sites.grids) == 3
    assert [one["images"] for one in verdict["candidates"]] == [48, 48]
    assert not verdict["notes"]


def test_a_site_that_has_kept_to_a_budget_refuses(sites):
    sites.state("north").mkdir(parents=True)
    charge(sites.state("north"), Release(run="earlier", cost=0.01), Budget(4, 1e-5))
    with pytest.raises(UserError, match="which a comparison would void"):
        sites.compare("24")
    assert not any(map(request_in, sites.grids[0].sent))


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("--set privacy.epsilon=4", "which no budget covers"),
        ("--try own-photos", "cannot be compared"),
        ("--try big", "is not a size"),
        ("--try 9000", "data.size"),
        ("--try 224", "which is always compared"),
        ("--try classes.drop=fox", "must be the same for all"),
        ("--set data.sites=", "give either"),
        ("--out sites/c", "inside data.sites"),
    ],
)
def test_a_bad_request_is_refused_before_any_work(command, line, error):
    assert error in command(f"compare --set data.sites=sites {line}")


def test_a_preset_is_tried_over_a_file_of_settings(tmp_path):
    (file := tmp_path / "my.toml").write_text(
        'preset = "own-photos"\nmethod = "fedrnc-sums"\ndata.sites = "sites"\nseed = 3'
    )
    _, tried = candidates_of(str(file), [], ["photos 140"], None, tmp_path)
    data = tried.settings.data
    assert (data.size, data.crop, tried.settings.seed) == (140, "whole", 3)


@pytest.mark.parametrize("preset", ["photos", "photos-adapted"])
def test_the_default_candidates_cover_sizes_backbones_and_adaptation(preset, tmp_path):
    found = candidates_of(preset, ["data.sites=sites"], [], None, tmp_path)
    sized = " adapted" * (preset != "photos")
    assert {one.name for one in found} == {
        *(f"dinov2-small at 224{how}" for how in ("", " adapted")),
        *(f"dinov2-small at {size}{sized}" for size in (112, 336)),
        *(f"{name} at 224" for name in ("dinov2-base", "siglip2-base-patch16-224")),
    }
    assert len(found) == 6
