"""What a site's policy refuses, and what a hostile site or server cannot do."""

import numpy as np
import pytest

from fedrnc.base.errors import UserError
from fedrnc.protocol import wire
from fedrnc.protocol.messages import JoinRequest, Problem, Reply, SiteError, Summary
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.secure_sum.party import Party
from fedrnc.server.roster import Roster
from fedrnc.site.client import guard
from fedrnc.site.client.node import Node
from fedrnc.site.control.policy import Policy
from fedrnc.strategies.checks import build_settings
from fedrnc.strategies.continual import fedavg
from tests import farm
from tests.grid import DirectGrid, request_in, run
from tests.privacy.sites import deployed, train
from tests.secure import SECURE, SHORT

RUN = "20260101-120000-0123abcd"
DINO = "facebook/dinov2-small"
PRIVATE = {"method": "fedrnc-sums", "model.name": DINO, "privacy.epsilon": 4}


def admitted(folder, policy, values, run=RUN):
    config = deployed(folder, policy).nodes[1]
    greeting = JoinRequest(settings=build_settings(values), folder=folder, run=run)
    return guard.admitted(Node.from_config(config, greeting), greeting)


@pytest.mark.parametrize(
    ("policy", "refused", "allowed", "problem"),
    [
        ('methods = "fedavg"', {"method": "replay"}, {"method": "fedavg"}, "METHOD"),
        (f'backbones = ["{DINO}"]', {}, {"model.name": DINO}, "BACKBONE"),
        ("", {"model.name": "/etc/model"}, {"model.name": DINO}, "PATH"),
        ("", {"model.name": "anybody/anything"}, {"model.name": DINO}, "BACKBONE"),
        ("", {"fedrnc.min-samples": 2}, {"fedrnc.min-samples": 3}, "SAMPLES"),
        ("", {"method": "fedrn"}, {"method": "arfl"}, "MODEL"),
        ("", {"method": "glfc"}, {"method": "icarl"}, "IMAGES"),
        *(
            ("", {"method": method}, {"method": "podnet"}, "GENERATORS")
            for method in ("target", "fedcbc", "af-fcl")
        ),
        (
            'columns = ["Species"]',
            {"data.label-column": "patient"},
            {"data.label-column": "species"},
            "COLUMN",
        ),
        (
            "min-samples = 9",
            {"fedrnc.min-samples": 8},
            {"fedrnc.min-samples": 9},
            "SAMPLES",
        ),
        ("min-samples = 3", PRIVATE | {"privacy.epsilon": 1e4}, PRIVATE, "SAMPLES"),
        ("epsilon = 4", PRIVATE | {"classes.drop": "dog"}, PRIVATE, "DROP"),
        ("secure-sum = true", {}, SECURE, "SECURE"),
        ("epsilon = 4", PRIVATE | {"privacy.epsilon": None}, PRIVATE, "NOISE"),
    ],
)
def test_a_key_bounds_what_the_server_may_ask(
    tmp_path, policy, refused, allowed, problem
):
    admitted(tmp_path / "a", policy, allowed)
    with pytest.raises(SiteError) as error:
        admitted(tmp_path / "b", policy, refused)
    assert error.value.problem.name == f"POLICY_{problem}"


def test_a_site_can_allow_generators(tmp_path):
    greeting = admitted(tmp_path, "generators = true", {"method": "fedcbc"})
    assert greeting.settings.method == "fedcbc"


def test_no_path_from_the_server_reaches_the_site(tmp_path):
    values = {"data.path": "/etc", "data.name": "cifar100", "data.downloads": "/etc"}
    data = admitted(tmp_path / "a", "", values).settings.data
    assert data.path is data.downloads is None
    with pytest.raises(SiteError):
        admitted(tmp_path / "b", "", {}, run="code")


def test_a_misspelt_key_is_named_and_the_site_stays_out(tmp_path):
    grid = deployed(tmp_path, "secure-sums = true")
    with pytest.raises(UserError, match=r"secure-sums.*secure-sum"):
        Policy.load(tmp_path / "policy.toml")
    with pytest.raises(UserError, match=Problem.POLICY_FILE):
        train(tmp_path / "run", SHORT, grid)


def test_a_policy_that_changes_holds_from_the_next_message(tmp_path):
    def tighten(message, answer):
        if request_in(message):
            (tmp_path / "policy.toml").write_text("secure-sum = true")
        return answer()

    grid = deployed(tmp_path, intercept=tighten)
    with pytest.raises(UserError, match=Problem.POLICY_SECURE):
        train(tmp_path / "run", SHORT, grid)
    assert not any(r.has_content() and r.content.array_records for r in grid.received)


def test_a_site_with_too_few_samples_sends_nothing(tmp_path):
    grid = deployed(tmp_path, "min-samples = 100")
    with pytest.raises(UserError, match="wants more samples"):
        train(tmp_path / "run", SHORT | {"fedrnc.min-samples": 100}, grid)
    assert not any(r.has_content() and r.content.array_records for r in grid.received)


@pytest.mark.parametrize("honest", [True, False])
def test_a_site_stays_out_of_a_sum_with_too_few_peers(tmp_path, monkeypatch, honest):
    identify = Roster._identify

    def ignoring_the_wish(*arguments):
        return identify(*arguments).model_copy(update={"peers": 1})

    if not honest:
        monkeypatch.setattr(Roster, "_identify", ignoring_the_wish)
    grid = deployed(tmp_path, "min-peers = 2", monkeypatch)
    with pytest.raises(UserError, match="requires more peers"):
        train(tmp_path / "run", SHORT | SECURE, grid)
    assert not any(map(request_in, grid.sent))


@pytest.mark.parametrize("key", ["channel", "signing"])
def test_the_server_cannot_put_its_own_keys_between_two_sites(
    tmp_path, monkeypatch, key
):
    grid, identify = deployed(tmp_path, "", monkeypatch), Roster._identify
    train(tmp_path / "honest", SHORT | SECURE, grid)

    def forged(self, node, hello):
        own = {key: getattr(Party(name=hello.name).card(1), key)}
        return identify(self, node, hello).model_copy(update=own if node == 2 else {})

    grid.sent.clear()
    monkeypatch.setattr(Roster, "_identify", forged)
    with pytest.raises(UserError, match="not authentic"):
        train(tmp_path / "forged", SHORT | SECURE, grid)
    assert not any(map(request_in, grid.sent))


def test_a_site_cannot_take_the_name_of_one_that_is_away(tmp_path, monkeypatch):
    grid = deployed(tmp_path, "", monkeypatch)
    del grid.nodes[1]
    grid.nodes[2]["site"] = "north"
    with pytest.raises(UserError, match="its key is not that of the site 'north'"):
        train(tmp_path / "run", SHORT | {"clients": 1}, grid)


@pytest.mark.parametrize("values", [{}, SECURE])
def test_a_large_site_has_no_more_than_its_share(tmp_path, monkeypatch, values):
    def pull(self, site):
        north = site.name == "north"
        weights = {
            k: np.full_like(a, north) for k, a in site.received["weights"].items()
        }
        return Reply({"weights": weights}, Summary(samples=len(site.ledger.given)))

    monkeypatch.setattr(fedavg.FedAvg, "train", pull)
    grid = deployed(tmp_path, "", monkeypatch)
    farm.add(tmp_path / "sites/north/1/grey", "grey", 400)

    def share(most):
        more = {"federation.max-share": most, "data.hold-out": 0}
        train(tmp_path / str(most), SHORT | values | more, grid)
        weights = Checkpoint.load(tmp_path / str(most)).records["weights"]
        return weights["head.bias"][0]

    assert share(1) == pytest.approx(452 / 500)
    # Under masks, the shares are those of the announced sizes, which are 512 and 64.
    north = 452 * 96 / 512 if values else 72
    assert share(0.6) == pytest.approx(north / (north + 48), abs=0.005)


@pytest.mark.parametrize(
    "more", [{}, {"privacy.epsilon": 4, "privacy.secure-sum": False}]
)
def test_a_record_beyond_its_bound_is_refused(tmp_path, frozen, more):
    def inflate(message, answer):
        reply = answer()
        if request_in(message) and message.metadata.dst_node_id == 1010:
            for name, record in wire.read_records(reply.content).items():
                large = {key: np.asarray(1000 * a) for key, a in record.items()}
                reply.content.update(wire.array_records({name: large}))
        return reply

    values = frozen | more | {"method": "fedrnc-sums", "tasks": 1}
    run(tmp_path, values, DirectGrid.simulating(intercept=inflate))
    first = Checkpoint.load(tmp_path).state.history.rounds[0]
    assert [*first.left_out] == ["site-2"]
    assert first.left_out["site-2"].endswith("are out of bounds")
