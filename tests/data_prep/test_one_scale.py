"""One scale holds for deep images: within a site, across sites, and in prediction."""

from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from fedrnc.base.errors import UserError
from fedrnc.data_prep.own.image_cache import ImageCache
from fedrnc.data_prep.readers.folders import read_class_folders
from fedrnc.data_prep.readers.images import read_image
from fedrnc.predict import Model
from fedrnc.settings.sections import Frame
from fedrnc.storage import migrations
from fedrnc.strategies.checks import build_settings
from tests import farm
from tests.pictures import encoded, put

QUICK = {"method": "fedavg", "train.rounds": 1, "train.epochs": 1}


def ramp(top, kind=np.uint16):
    return Image.fromarray(np.linspace(0, top, 256).reshape(16, 16).astype(kind))


def brightness(top, bits, kind=np.uint16):
    file = BytesIO(encoded(ramp(top, kind), "TIFF"))
    return read_image(file, Frame(16, bits=bits)).mean()


@pytest.mark.parametrize(
    ("bits", "white"), [("auto", 65535), (13, 8191), ("0..5e3", 5000)]
)
def test_brightness_follows_the_values(bits, white):
    for top in (1000, 1030, 4000, 4100):
        assert brightness(top, bits) == pytest.approx(127.5 * top / white, abs=0.2)


def test_floats_are_not_stretched_one_by_one():
    assert brightness(0.1, "auto", np.float32) == pytest.approx(12.75, abs=0.1)
    assert brightness(0.9, "0..2", np.float32) == pytest.approx(57.4, abs=0.1)


def lay(root, **tops):
    for name, top in tops.items():
        for i in range(3):
            put(root / name / f"{i}.png", ramp(top - i))


def test_a_dark_frame_among_bright_ones_raises_no_question(tmp_path):
    lay(tmp_path, bright=60_000, dark=1000)
    images = read_class_folders(tmp_path, Frame(16)).images
    assert images.max(axis=(1, 2, 3)).tolist() == [233] * 3 + [4] * 3


def test_a_run_asks_once_and_its_model_keeps_the_answer(tmp_path, caplog):
    lay(tmp_path / "sites/north", dim=500, bright=1000)
    lay(tmp_path / "sites/south", dim=510, bright=1030)
    with pytest.raises(UserError, match=r"north: .*0 to 1000 fill.*data\.bits=10"):
        farm.train(tmp_path, QUICK)
    with pytest.raises(UserError, match=r"south: .*exceed .* 0 to 511"):
        lay(tmp_path / "sites/north", bright=505)
        farm.train(tmp_path, QUICK | {"data.bits": 9})
    farm.train(tmp_path, QUICK | {"data.bits": 11})
    with pytest.raises(UserError, match=r"data\.bits: the run began with 11"):
        farm.train(tmp_path, QUICK | {"data.bits": 12}, resume=True)

    model = Model(tmp_path / "run", device="cpu")
    deep, plain = model.probabilities([ramp(1027), ramp(128, np.uint8)])
    assert np.allclose(deep, plain, atol=1e-3)
    assert "that the model" not in caplog.text
    model.predict([ramp(4000)])
    assert "exceed the scale from 0 to 2047 that the model" in caplog.text


@pytest.mark.parametrize("bits", ["7", "9..1", "0..inf", "deep"])
def test_an_impossible_scale_is_refused(bits):
    with pytest.raises(UserError, match=r"data\.bits: it must be auto"):
        build_settings({"data.bits": bits})


@pytest.mark.parametrize(("bits", "expected"), [("auto", [125, 32]), (12, [31, 32])])
def test_a_stored_model_scales_as_it_did(bits, expected):
    migrations.migrate("model", 2, card := {"bits": bits}, {}, lambda _: None)
    assert [round(brightness(top, card["bits"])) for top in (1000, 1030)] == expected


def test_a_new_run_does_not_take_an_old_one_s_pixels_from_the_cache(tmp_path):
    put(tmp_path / "a.png", ramp(1000))
    for bits, top in (("format-2:auto", 249), ("auto", 4)):
        cache = ImageCache(tmp_path, tmp_path, Frame(16, bits=bits))
        [picture] = cache.scan(["a.png"])[0].values()
        assert cache.read([("a.png", picture.digest)])[0].max() == top
