"""What a record gives away, and what must not reach a method or leave a site."""

import numpy as np
import pytest

from fedrnc import server_app, storage
from fedrnc.base.errors import UserError
from fedrnc.data_prep.benchmark import shards
from fedrnc.protocol.messages import Reply
from fedrnc.runs import job
from fedrnc.runs.job import Job
from fedrnc.strategies.continual import fedavg
from fedrnc.strategies.fedrnc.sums.at_site import send_moments
from tests import farm
from tests.clouds import sums_site
from tests.grid import TINY, DirectGrid, request_in, run


def test_an_exact_gram_matrix_of_few_images_tells_which_they_were():
    """With fewer images than features, theirs are the only ones within its span."""
    features = np.random.default_rng(0).normal(size=(40, 64))
    site = sums_site(features[:20], [0, 1] * 10, 2, {"privacy.blur": False})
    gram = np.zeros((65, 65))
    gram[np.triu_indices(65)] = send_moments(site).records["gram"]["triangles"].sum(0)
    span = np.linalg.eigh(gram[:-1, :-1], "U")[1][:, -20:]
    outside = np.linalg.norm(features - features @ span @ span.T, axis=1)
    assert ((outside < 1e-3) == (np.arange(40) < 20)).all()


def test_glfc_needs_an_opt_in_on_own_data(tmp_path):
    farm.first_task(tmp_path / "sites")
    values = {"method": "glfc+fedrnc", "train.rounds": 2, "glfc.inversion-steps": 5}
    with pytest.raises(UserError, match="rebuilds one image of each class"):
        farm.train(tmp_path, values)
    (tmp_path / "policy.toml").write_text("rebuild-images = true\nsecure-sum = false")
    nodes = {
        i: {
            "site": site,
            "data": str(tmp_path / "sites" / site),
            "state": str(tmp_path / site),
            "policy": str(tmp_path / "policy.toml"),
        }
        for i, site in enumerate(["north", "south"], 10)
    }
    deployed = DirectGrid(nodes)
    with pytest.raises(UserError, match="rebuilds one image of each class"):
        run(tmp_path / "deployed", values | {"clients": 2}, deployed)
    assert not any(map(request_in, deployed.sent))
    assert farm.train(tmp_path, values | {"glfc.reveal-images": True})["work"] > 0


def test_a_site_refuses_glfc_itself_whatever_its_server_says(tmp_path, monkeypatch):
    farm.first_task(tmp_path / "sites")
    for module in (job, server_app):
        monkeypatch.setattr(module, "check_method", lambda *_, **__: None)
    grid = DirectGrid.simulating(2)
    with pytest.raises(UserError, match="do not suit its data"):
        farm.train(tmp_path, {"method": "glfc"}, grid)
    assert all(reply.has_error() for reply in grid.received[-2:])


def fail(self, site):
    raise ValueError("cannot read /patients/jane-doe.png")


def leak(self, site):
    return Reply({"images": {"all": site.images(site.ledger.clean)}})


@pytest.mark.parametrize("train", [fail, leak])
def test_neither_an_errors_text_nor_an_undeclared_record_leaves(
    tmp_path, monkeypatch, train
):
    monkeypatch.setattr(fedavg.FedAvg, "train", train)
    grid = DirectGrid.simulating()
    with pytest.raises(UserError, match="site-1: its step failed"):
        run(tmp_path, {"method": "fedavg"}, grid)
    assert [reply.error.reason for reply in grid.received[-3:]] == ["OTHER"] * 3


@pytest.mark.parametrize(
    "method", ["fedrnc", "fedrnc-plus", "replay", "fedavg", "oracle"]
)
def test_scrambled_true_labels_and_test_images_change_only_the_oracle(tmp_path, method):
    plain = run(tmp_path / "plain", {"method": method})

    job = Job(values=TINY | {"method": method}, out=tmp_path / "scrambled")
    job.open(simulated=True)
    rng = np.random.default_rng(0)
    for path in job.out.glob(f"data/*/{shards.TRUTH}"):
        header, arrays = storage.load(path, shards.Classes)
        storage.save(path, header, {k: rng.permutation(v) for k, v in arrays.items()})
    if method != "oracle":
        test, _ = shards.read_test_shard(job.out / "data" / "test")
        test.images[:] = 0
        shards.write_images(job.out / "data" / "test" / shards.TEST, test)
    scrambled = run(job.out, {"method": method}, resume=True)

    same = scrambled["weights_sha256"] == plain["weights_sha256"]
    assert same == (method != "oracle")
    assert method == "oracle" or scrambled["labels"] != plain["labels"]
