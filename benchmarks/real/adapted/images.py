"""A set's features and tokens, kept in a file for the next run."""

from pathlib import Path

import numpy as np

from fedrnc.settings.values import Values
from real.conditions import Images
from real.features import CAMERAS, encoder, opened
from real.sets import SETS


def images_of(name: str, values: Values, data: Path, out: Path) -> Images:
    """A name such as `smears+cameras` gives each image one of three made-up cameras."""
    path = out / "inputs" / f"{name}.npz"
    if not path.exists():
        plain, _, cameras = name.partition("+")
        pictures = [*SETS[plain](data)]
        camera = np.random.default_rng(0).integers(len(CAMERAS), size=len(pictures))
        taken = zip(camera * bool(cameras), map(opened, pictures), strict=True)
        inputs, sketches = encoder(values)(CAMERAS[c](image) for c, image in taken)
        arrays = {
            "inputs": inputs,
            "sketches": sketches,
            "truth": np.unique([p.name for p in pictures], return_inverse=True)[1],
            "test": np.array([p.test for p in pictures]),
        }
        if pictures[0].owner:
            owners = [p.owner for p in pictures]
            arrays["scenes"] = np.unique(owners, return_inverse=True)[1]
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, **arrays | ({"camera": camera} if cameras else {}))
    return Images(**np.load(path))
