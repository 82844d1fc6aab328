"""A gated fit's model replaces the one in use only if it is no worse."""

import numpy as np
import pytest
import scipy

from fedrnc.maths import paired
from fedrnc.model_store.store import Catalogue
from fedrnc.predict import Model
from fedrnc.protocol import events
from fedrnc.protocol.messages import Comparison, Summary
from fedrnc.results import gate
from fedrnc.runs.checkpoint import Checkpoint
from tests import farm
from tests.consortium import Consortium
from tests.grid import DirectGrid, run


@pytest.fixture
def sites(tmp_path, monkeypatch, frozen):
    sites = Consortium(tmp_path, monkeypatch, frozen, ["north", "south"], each=24)
    sites.fit()
    return sites


@pytest.fixture
def spoil(monkeypatch):
    """From its call on, fits confuse red with blue, out of sample too."""
    from fedrnc.strategies.fedrnc.sums.method import FedRNCSums

    sound = FedRNCSums.out_of_sample

    def swapped(*arguments):
        found = sound(*arguments)
        found[:, :2] = found[:, 1::-1]
        return found

    return lambda: monkeypatch.setattr(FedRNCSums, "out_of_sample", swapped)


def test_a_worse_model_is_kept_aside_until_a_person_uses_it(
    sites, spoil, command, capsys
):
    sites.add("north", "red", "red", 6)
    good = sites.fit(gated=True)["model"]
    assert good["current"] and "no worse than model 1 on the same" in good["reason"]

    spoil()
    sites.add("south", "red", "red", 6)
    with events.listening((heard := []).append):
        bad = sites.fit(gated=True)["model"]
    assert [e for e in heard if e.kind == "model"] == [events.ModelMade(**bad)]
    assert (bad["number"], bad["current"], bad["in_use"]) == (3, False, 2)
    assert "points worse than model 2" in bad["reason"]
    assert sites.everywhere() == ([1, 2, 3], 2)
    assert Model(sites.out / "model.safetensors").number == 2
    assert b"whole" not in b"".join(
        reply.content["header"]["json"].encode() for reply in sites.grid.received
    )  # the counts leave under the masks

    assert sites.fit()["model"] == bad  # and no idle resume changes that
    assert command("models state/south") == 0
    assert f"Kept aside when made: {bad['reason']}" in capsys.readouterr().out
    assert command("models run --use 3") == 0
    assert sites.fit(gated=True)["model"]["current"]
    assert sites.everywhere() == ([1, 2, 3], 3)


def test_a_model_of_deleted_files_goes_although_its_successor_is_worse(sites, spoil):
    spoil()
    files = sorted((sites.data("north") / "1/red").iterdir())[:8]
    lines = (f"1/red/{file.name},exclude," for file in files)
    farm.decide(sites.folder, sites.state("north"), lines)
    assert not sites.fit(gated=True)["model"]["current"]
    for file in files:  # which changes no weight, since they were left out already
        file.unlink()
    model = sites.fit(gated=True)["model"]
    assert model["current"] and "deleted, although it is" in model["reason"]


CHANGES = {
    "new": lambda s: s.add("north", "green", "green", 24),
    "renamed": lambda s: s.values.update({"classes.rename": "red=rouge"}),
    "folders renamed": lambda s: [
        farm.move(s.data(site), "1/red", "1/rouge") for site in s.names
    ],
}


@pytest.mark.parametrize(
    "spoiled", [pytest.param(False, marks=pytest.mark.repeats), True]
)
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_of_classes_neither_blocks_a_model_nor_hides_a_loss(
    sites, spoil, change, spoiled
):
    CHANGES[change](sites)
    spoiled and spoil()
    model = sites.fit(gated=True)["model"]
    assert model["current"] != spoiled
    assert ("points worse than" if spoiled else "no worse than") in model["reason"]


def test_a_loss_cannot_hide_behind_many_new_images_that_are_filed_wrongly(sites):
    sites.add("north", "red", "blue", 150)
    sites.add("north", "blue", "red", 150)
    model = sites.fit(gated=True)["model"]
    assert not model["current"] and "96 images that both had" in model["reason"]


def test_an_earlier_model_is_right_if_it_names_a_class_that_has_been_merged(sites):
    sites.add("south", "green", "green", 24)
    sites.fit()
    sites.fit({"classes.rename": "green=red"}, gated=True)
    state = Checkpoint.load(sites.out).state
    counts = state.history.pooled.comparisons[0].whole[state.classes.names.index("red")]
    assert counts[:2] == (72, 0)  # so the new one has no image that the old one lacks


def test_a_method_that_forgets_is_kept_aside_by_its_held_out_images(tmp_path):
    for site in ("north", "south"):
        for colour in ("red", "blue", "green"):
            folder = tmp_path / "sites" / site / "1" / colour
            farm.add(folder, colour, 30, 100 * len(site + colour), farm.patchwork)
    values = {"method": "fedavg", "data.sites": str(tmp_path / "sites"), "tasks": None}
    values |= {"data.hold-out": 0.4, "train.rounds": 4, "train.epochs": 3}
    run(tmp_path / "run", values, DirectGrid.simulating(2))
    farm.add(tmp_path / "sites/north/2/grey", "grey", 30, draw=farm.patchwork)
    result = run(tmp_path / "run", values, DirectGrid.simulating(2), True, gated=True)
    assert "points worse than model 1" in result["model"]["reason"]
    assert "grey" not in Model(tmp_path / "run/sites/north").classes


def test_nothing_is_compared_or_spent_for_it_under_a_budget(
    tmp_path, monkeypatch, frozen
):
    sites = Consortium(tmp_path, monkeypatch, frozen, ["north", "south"], each=24)
    sites.fit({"privacy.epsilon": 5, "fedrnc-sums.exchanges": 2})
    sites.add("north", "red", "red", 6)
    result = sites.fit({"privacy.epsilon": 9}, gated=True)
    assert result["model"]["current"] and "not compared" in result["model"]["reason"]
    assert not Checkpoint.load(sites.out).state.history.pooled.comparisons
    assert not [*tmp_path.rglob("predictions.*")]


def test_the_tally_by_hand_and_the_margin_of_mcnemars_test():
    labels, groups = np.array([0, 0, 0, 0, 1, 1]), np.array([0, 0, 1, 2, 3, 3])
    new, old = np.array([[0, 0, 1, 1, 1, 0], [1, 1, 1, 0, 0, 1]], bool)
    counts = paired.tally(labels, new, old, groups, 3)
    assert counts.tolist() == [[4, 1, 2, 5], [2, 1, 1, 0], [0, 0, 0, 0]]
    assert paired.difference(counts).gain == -12.5
    assert paired.difference(counts[2:]) is None

    found = paired.difference(np.array([[1000, 20, 44, 64]]))
    z = scipy.stats.norm.ppf(0.975)
    assert found.margin == pytest.approx(0.5 + z * 8 / 10, abs=1e-3)
    assert paired.difference(
        np.array([[60, 0, 60, 3 * 20**2]])
    ).worse  # in three bursts


class Series:
    """Gated fits, each of which is right on the images that the test says."""

    def __init__(self, trained_farm, first):
        self.state = Checkpoint.load(trained_farm[0] / "run").state
        self.info = gate.ModelInfo.model_construct(number=1, sites={})
        self.catalogue = Catalogue(models=[self.info], in_use=1, reference=1)
        self.right = {1: first}

    def offer(self, right):
        catalogue, classes = self.catalogue, len(self.state.classes.names)
        rows, asked = np.arange(len(right)), gate.baselines(catalogue)
        tallies = [
            paired.tally(rows % classes, right, self.right[n], rows, classes).tolist()
            for n in asked
        ]
        summary = Summary(comparisons=[Comparison(whole=t, shared=t) for t in tallies])
        self.state.history.add_round(self.state.history.rounds[-1], summary)
        self.state.position.compare_with(asked)
        verdict, number = gate.judge(self.state, catalogue), len(self.right) + 1
        self.right[number] = right
        catalogue.enter(self.info.model_copy(update={"number": number}))
        catalogue.in_use = number if verdict.passes else catalogue.in_use
        catalogue.reference = verdict.reference or number
        return verdict.passes


def test_small_losses_do_not_add_up(trained_farm):
    series = Series(trained_farm, np.ones(900, bool))
    passed = [series.offer(np.arange(900) >= 3 * fit) for fit in range(1, 30)]
    assert passed[0] and not any(passed[4:])


def test_chance_blocks_few_models_and_never_many_in_a_row(trained_farm):
    rng = np.random.default_rng(0)
    ease = rng.beta(0.8, 0.2, 600)
    series = Series(trained_farm, rng.random(600) < ease)
    passed = [series.offer(rng.random(600) < ease) for _ in range(300)]
    assert np.mean(passed) > 0.7
    assert np.convolve(passed, np.ones(6), "valid").all()
