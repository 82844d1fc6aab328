"""Heads, optimisers, a batch's rows and views, server steps and addressed records."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from fedrnc.base.errors import UserError
from fedrnc.learning import models, training
from fedrnc.methods import Phase, Replay, Reply, Spec
from fedrnc.predict import Model
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.settings.architecture import Architecture
from fedrnc.settings.sections import Train
from fedrnc.site.store.state import SiteState
from tests.by_hand import HandSite, head
from tests.grid import DirectGrid, request_in, run, run_with_stops

HERE = "tests.strategies.test_interface"


class Cosine(Replay):
    spec = Spec(head=lambda options, features: {"proxies": (3, features)})

    def before(self):
        return [Phase.at_server("place", self.place)]

    def place(self, server):
        proxies = server.records["weights"]["head.proxies"].copy()
        new = ~proxies.any(axis=(1, 2))
        proxies[new] = server.rng.normal(size=proxies[new].shape)
        server.work += 7
        return {"weights": server.records["weights"] | {"head.proxies": proxies}}


class Cohort(Cosine):
    spec = replace(Cosine.spec, fixed_sites=True)


class Letters(Replay):
    def before(self):
        def keep(site):
            site.stored["letter"] = site.received["letter"]
            return Reply()

        def letter(records, site):
            return {"letter": {"number": np.array([int(site[-1])])}}

        return [Phase("post", 1, keep, addressed=letter)]


@pytest.mark.parametrize("name", ["Cosine", "Cohort"])
def test_a_servers_step_sends_nothing_counts_its_work_and_resumes(tmp_path, name):
    values, grid = {"method": f"{HERE}:{name}"}, DirectGrid.simulating()
    result = run(tmp_path / "a", values, grid)
    checkpoint = Checkpoint.load(tmp_path / "a")
    alone = [one for one in checkpoint.state.history.rounds if one.phase == "place"]
    assert [(one.task, one.sites, one.work) for one in alone] == [(1, 0, 7), (2, 0, 7)]
    assert {o.phase for o in map(request_in, grid.sent) if o} == {"train", "closing"}
    broken = run_with_stops(tmp_path / "b", values)
    for key in ("weights_sha256", "work"):
        assert broken[key] == result[key]

    shape = len(Model(tmp_path / "a", device="cpu").classes), 3, 128
    assert checkpoint.records["weights"]["head.proxies"].shape == shape


def test_each_site_gets_the_record_that_is_addressed_to_it(tmp_path):
    values = {"method": f"{HERE}:Letters", "tasks": 1}
    run(tmp_path / "a", values)
    states = [SiteState.load(tmp_path / f"a/sites/site-{n}") for n in (1, 2, 3)]
    assert [state.stored["letter"]["number"].item() for state in states] == [1, 2, 3]
    with pytest.raises(UserError, match="sends each site records of its own"):
        run(tmp_path / "b", values | {"privacy.secure-sum": True})


def test_a_batch_names_its_samples_by_their_rows_in_the_ledger():
    site, seen = HandSite([[0], [10], [20], [30]], [0] * 4, head([[0], [0]])), {}

    def loss(batch):
        seen.update(zip(batch.rows.tolist(), batch.inputs[:, 0].tolist(), strict=True))
        return training.plain_loss(batch)

    site.fit(
        site.global_model(), np.array([3, 1]), np.zeros(2, int), loss, batch_size=1
    )
    assert seen == {3: 30, 1: 10}


def test_another_view_shows_the_same_images_otherwise():
    """The first channel tells the image, and the second where it was shifted."""
    rng, views = np.random.default_rng(0), []
    images = rng.integers(0, 255, (8, 16, 16, 3), np.uint8)
    images[..., 0] = np.arange(8)[:, None, None]

    def loss(batch):
        views.extend([batch.inputs, batch.another_view()])
        return training.plain_loss(batch)

    model = models.fresh_model(Architecture(model="cnn", size=16), 2, rng, "cpu")
    training.fit(model, images, np.zeros(8, int), Train(), rng, loss)
    first, second = views
    assert torch.equal(first[..., 0], second[..., 0])
    assert not torch.equal(first[..., 1], second[..., 1])


def test_an_optimiser_of_ones_own_trains_only_what_it_was_given():
    """Adam's first step is as long as its learning rate."""
    site = HandSite([[1]], [0], head([[0], [0]]))
    model = site.global_model()
    adam = torch.optim.Adam([model.head.bias], lr=0.25)
    site.fit(model, np.arange(1), np.zeros(1, int), optimizer=adam)
    assert model.head.bias.tolist() == pytest.approx([0.25, -0.25])
    assert not model.head.weight.any()
