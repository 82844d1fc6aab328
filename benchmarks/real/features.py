"""A set's images as a preset's model takes them, kept in a file for the next run."""

from collections.abc import Callable, Iterable
from functools import partial
from io import BytesIO
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from fedrnc.data_prep.readers.images import to_pixels
from fedrnc.learning.backbones.feature_cache import inputs_for
from fedrnc.learning.backbones.pretrained import describe_backbone
from fedrnc.learning.devices import choose_device
from fedrnc.maths import Array, Rng
from fedrnc.maths.likeness import sketch_all
from fedrnc.settings.architecture import Architecture
from fedrnc.settings.values import Values, read_values
from fedrnc.strategies.checks import build_settings
from real.conditions import SHOTS, Images, burst_rows, nearest_classes
from real.sets import SETS, Picture

CAMERAS: list[Callable[[Image.Image], Image.Image]] = [
    lambda image: image,
    lambda image: image.filter(ImageFilter.GaussianBlur(max(image.size) / 200)),
    lambda image: ImageOps.colorize(image.convert("L"), "#201000", "#e0d0a0"),
]
MADE_UP_CAMERAS = ("steel", "smears")


def images_of(name: str, preset: str, data: Path, out: Path) -> Images:
    path = out / "inputs" / f"{name}-{preset}.npz"
    if not path.exists():
        arrays = _arrays(name, [*SETS[name](data)], encoder(read_values(preset)))
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, **arrays)
    arrays = dict(np.load(path))
    if preset != "photos":  # so that all methods get the same labels
        return Images(**arrays, twin=images_of(name, "photos", data, out).twin)
    return Images(**arrays, twin=nearest_classes(arrays["inputs"], arrays["truth"]))


def _arrays(name: str, pictures: list[Picture], encode: Callable) -> dict[str, Array]:
    classes, truth = np.unique([p.name for p in pictures], return_inverse=True)
    test, rng = np.array([p.test for p in pictures]), np.random.default_rng(0)
    inputs, sketches = encode(map(opened, pictures))
    arrays = {"inputs": inputs, "sketches": sketches, "truth": truth, "test": test}
    bursts = [
        encode(_another_shot(opened(pictures[row]), rng) for _ in range(SHOTS))
        for row in burst_rows(test)
    ]
    arrays["shots"], arrays["shot_sketches"] = map(np.stack, zip(*bursts, strict=True))
    if pictures[0].person_said:
        arrays["said"] = np.searchsorted(classes, [p.person_said for p in pictures])
    if pictures[0].camera:
        camera = np.unique([p.camera for p in pictures], return_inverse=True)[1]
        arrays |= {"camera": camera, "cameras": arrays["inputs"]}
    elif name in MADE_UP_CAMERAS:
        camera = rng.integers(len(CAMERAS), size=len(pictures))
        taken = (CAMERAS[c](opened(p)) for c, p in zip(camera, pictures, strict=True))
        arrays |= {"camera": camera, "cameras": encode(taken)[0]}
    return arrays


def opened(picture: Picture) -> Image.Image:
    source = picture.source
    with Image.open(BytesIO(source) if isinstance(source, bytes) else source) as image:
        return image.convert("RGB")


def _another_shot(image: Image.Image, rng: Rng) -> Image.Image:
    """The same scene, a little moved, and a little brighter or darker."""
    size = np.array(image.size)
    corner = 0.05 * size * rng.random(2)
    moved = image.resize(image.size, box=(*corner, *(corner + 0.95 * size)))
    return ImageEnhance.Brightness(moved).enhance(rng.uniform(0.9, 1.1))


def encoder(values: Values) -> Callable:
    """From images to their inputs and their sketches."""
    settings = build_settings(values)
    backbone = describe_backbone(settings) if settings.model.pretrained else None
    inputs = partial(inputs_for, Architecture.of(settings, backbone))

    def encode(images: Iterable[Image.Image]) -> tuple[Array, Array]:
        pixels, parts = (to_pixels(i, settings.data.frame) for i in images), []
        while chunk := [*islice(pixels, 1024)]:
            stacked = np.stack(chunk)
            parts.append((inputs(stacked, choose_device("auto")), sketch_all(stacked)))
        return tuple(map(np.concatenate, zip(*parts, strict=True)))

    return encode
