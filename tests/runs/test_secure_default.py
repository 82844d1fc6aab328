"""What a run protects when nobody has asked, and what it says of that."""

import stat

import pytest

from fedrnc.base.errors import UserError
from fedrnc.protocol import wire
from fedrnc.runs.checkpoint import CHECKPOINT
from fedrnc.runs.job import Job
from fedrnc.secure_sum.fixed_point import MASKED
from fedrnc.settings.values import PRESETS, read_values
from fedrnc.site.control.policy import POLICY, TEMPLATE, Policy
from tests.grid import DirectGrid, request_in, run
from tests.provisioned import Provisioned

PLAIN, SECURE = ({"privacy.secure-sum": on} for on in (False, True))
PRIVATE = {"method": "fedrnc-sums", "fedrnc-sums.exchanges": 3, "privacy.epsilon": 8}


@pytest.fixture
def sites(tmp_path, monkeypatch):
    return Provisioned(tmp_path, monkeypatch)


def records_from(grid):
    replies = (reply for reply in grid.received if reply.has_content())
    return {name for reply in replies for name in wire.read_records(reply.content)}


def stop_at(step):
    def intercept(message, answer):
        reply = answer()
        if (request := request_in(message)) and request.step == step:
            raise KeyboardInterrupt
        return reply

    return intercept


def test_no_gram_matrix_leaves_a_site_unmasked_and_the_run_says_so(sites, frozen, said):
    sites.set_policy(f"backbones = ['{frozen['model.name']}']")
    result = sites.run(frozen | {"method": "fedrnc-sums", "fedrnc-sums.exchanges": 3})
    assert records_from(sites.grid) == {MASKED}
    assert result["protection"].startswith(
        "secure sums, so the server sees only totals"
    )
    assert "blurred sums but no privacy budget" in result["protection"]
    line = f"Protection: {result['protection']}."
    assert said().index(line) < said().index("[1/") < said().rindex(line)
    assert line in (sites.out / "report.html").read_text()
    assert stat.S_IMODE((sites.out / CHECKPOINT).stat().st_mode) == 0o600


@pytest.mark.parametrize("values", [PLAIN, {"method": "arfl"}])
def test_single_replies_need_the_consent_of_every_site(sites, values):
    sites.set_policy("secure-sum = false", ["north", "south"])
    with pytest.raises(UserError, match=r"west: its policy requires privacy\.secure"):
        sites.run(values)
    assert not records_from(sites.grid)
    sites.set_policy("secure-sum = false")
    assert sites.run(values)["protection"].startswith("no secure sums")


def test_a_model_goes_to_other_sites_only_with_consent(sites):
    sites.set_policy("secure-sum = false")
    with pytest.raises(UserError, match="share-model"):
        sites.run({"method": "fedrn"})
    assert not records_from(sites.grid)


def test_a_resume_turns_them_on_only_if_they_were_not_declined(sites):
    sites.set_policy("secure-sum = false")
    with pytest.raises(KeyboardInterrupt):
        sites.run(PLAIN | {"train.rounds": 3}, intercept=stop_at(2))
    with pytest.raises(KeyboardInterrupt):
        sites.run({"train.rounds": 3}, resume=True, intercept=stop_at(3))
    assert records_from(sites.grid) == {"weights"}
    result = sites.run(SECURE | {"train.rounds": 3}, resume=True)
    assert records_from(sites.grid) == {MASKED}
    assert "saw each site's replies in earlier rounds" in result["protection"]


def test_a_site_that_was_alone_gets_them_with_its_first_peer(sites):
    sites.set_policy("secure-sum = false\nmin-peers = 1")
    sites.run({"federation.without": "south,west"}, away=["south", "west"])
    assert records_from(sites.grid) == {"weights"}
    sites.run({"federation.without": "west"}, resume=True)
    assert records_from(sites.grid) == {MASKED}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"privacy.epsilon": None}, False),
        ({}, True),
        (PLAIN, False),
        ({"clients": 1}, False),
    ],
)
def test_a_simulation_has_them_under_a_budget(tmp_path, frozen, values, expected):
    job = Job(values=frozen | PRIVATE | values, out=tmp_path)
    assert bool(job.settings_in_simulation().privacy.secure_sum) is expected


def test_a_fit_that_has_spent_of_its_budget_ends_as_it_began(tmp_path, frozen):
    values = frozen | PRIVATE | {"tasks": 1, "privacy.epsilon": 1e3}
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, values | PLAIN, DirectGrid.simulating(intercept=stop_at(2)))
    with pytest.raises(UserError, match="must end as it began"):
        run(tmp_path, values | SECURE, resume=True)
    statement = run(tmp_path, values, resume=True)["protection"]
    assert "no secure sums" in statement and "ε = 1000" in statement


def test_a_site_with_two_images_sends_nothing(sites):
    for path in [*sites.folder.glob("sites/west/1/*/*")][2:]:
        path.unlink()
    with pytest.raises(UserError, match="west: its policy wants more samples"):
        sites.run()


def test_a_policy_of_an_earlier_release_takes_the_safe_defaults(tmp_path):
    earlier = "# secure-sum = true\nrebuild-images = false\ngenerators = false\n"
    for text in (earlier, TEMPLATE):
        (tmp_path / POLICY).write_text(text)
        assert Policy.load(tmp_path / POLICY) == Policy()
    assert (Policy().secure_sum, Policy().min_samples) == (True, 3)


@pytest.mark.parametrize("preset", PRESETS)
def test_the_default_policy_lists_each_presets_backbone(preset):
    assert read_values(preset).get("model.name", "cnn") in Policy().backbones
