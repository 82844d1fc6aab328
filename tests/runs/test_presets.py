"""Which preset a run gets if it names none."""

from pathlib import Path

import pytest

from fedrnc.base.errors import UserError
from fedrnc.runs.job import Job
from fedrnc.settings.values import values_of

PHOTOS = ("fedrnc-sums", "facebook/dinov2-small", 224)


def main_values(settings):
    return settings.method, settings.model.name, settings.data.size


@pytest.mark.parametrize(
    ("preset", "values", "expected"),
    [
        (None, {}, PHOTOS),
        (None, {"privacy.epsilon": 4}, PHOTOS),
        (None, {"method": "replay"}, ("replay", *PHOTOS[1:])),
        (None, {"model.name": "a/b"}, ("fedrnc-sums", "a/b", 224)),
        (None, {"model.name": "resnet18"}, ("fedrnc-plus", "resnet18", 64)),
        (
            None,
            {"model.name": "a/b", "model.frozen": "false"},
            ("fedrnc-plus", "a/b", 64),
        ),
        (None, {"method": "podnet"}, ("podnet", "cnn-gn", 64)),
        ("own-data", {}, ("fedrnc-plus", "cnn-gn", 64)),
        ("own-photos", {}, ("fedrnc-plus", PHOTOS[1], 112)),
        ("photos", {"method": "fedrnc-plus"}, ("fedrnc-plus", *PHOTOS[1:])),
    ],
)
def test_own_data_is_the_same_simulated_and_deployed(preset, values, expected):
    sites = {"data.sites": "sites"}
    simulated = Job.asking(preset, values | sites, None, False).check()
    deployed = Job.asking(preset, values, None, False).check(simulated=False)
    assert main_values(simulated) == expected
    assert values_of(simulated) == values_of(deployed) | sites
    assert deployed.train.logit_adjust


def test_a_benchmark_is_left_as_it_is(tmp_path):
    (tmp_path / "test.safetensors").touch()
    for values in (
        {"data.name": "digits"},
        {"noise.rate": 0},
        {"data.test": str(tmp_path)},
    ):
        settings = Job(values=values, out=tmp_path).check(simulated=False)
        assert main_values(settings) == ("fedrnc", "cnn", 32)
    demo = Job.asking("demo", {}, None, False).check(simulated=False)
    assert (main_values(demo), demo.train.flip) == (("fedrnc", "cnn", 16), False)
    assert main_values(Job(values={}, out=tmp_path).check()) == ("fedrnc", "cnn", 32)


def test_plain_flower_runs_the_demo_unless_the_data_is_own():
    assert Job.from_run_config({"preset": ""}).check().data.name == "digits"
    assert main_values(Job.from_run_config({"data.sites": "sites"}).check()) == PHOTOS
    assert main_values(Job.from_run_config({}).check(simulated=False)) == PHOTOS


def test_a_file_may_name_its_preset(tmp_path):
    (file := tmp_path / "my.toml").write_text('data.sites = "sites"')
    assert main_values(Job.asking(str(file), {}, None, False).check()) == PHOTOS
    file.write_text('preset = "Own-Data"\ndata.sites = "sites"')
    settings = Job.asking(str(file), {}, None, False).check()
    assert (settings.data.size, settings.data.sites) == (64, tmp_path / "sites")


@pytest.mark.parametrize("crop", ["all", "0.1", "2"])
def test_a_bad_crop_is_told_all_the_choices(crop):
    with pytest.raises(UserError, match=r"data\.crop: it must be whole, 0 to stretch"):
        Job(values={"data.crop": crop}, out=Path()).check()


@pytest.mark.parametrize("preset", ["own-data", "own-photos", "photos"])
def test_own_images_are_not_mirrored_unasked(preset):
    """A left hand and a right hand may be two classes."""
    assert not Job.asking(preset, {"data.sites": "s"}, None, False).check().train.flip
