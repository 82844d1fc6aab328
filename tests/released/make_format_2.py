"""Write format-2.zip with the release itself, from generated pictures.

git worktree add /tmp/release d3eedf0
PYTHONPATH=/tmp/release python tests/released/make_format_2.py
"""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image

from fedrnc.base.processes import QUIET

HERE, WORK = Path(__file__).resolve().parent, Path("/tmp/format-2")
os.environ.update(QUIET, XDG_CACHE_HOME=str(WORK / "cache"))
os.environ.update(XDG_DATA_HOME=str(WORK / "cache"))

from fedrnc.base.storage import FORMAT  # noqa: E402
from fedrnc.launch.job import Job  # noqa: E402

from fedrnc.launch import flower  # noqa: E402
from fedrnc.predict import Model  # noqa: E402
from fedrnc.settings.values import read_values  # noqa: E402
from fedrnc.sweep.run import Sweep  # noqa: E402
from tests import grid  # noqa: E402

SITES = {"data.sites": str(WORK / "sites")}
FROZEN = {"model.name": str(WORK / "backbone"), "model.precision": "float32"}
REPLAY = {"method": "replay", "train.rounds": 2, "buffer.size": 4}
RUNS = {  # the preset, and the values over it
    "photos": ("photos", SITES | FROZEN),
    "photos-killed": ("photos", SITES | FROZEN),
    "stretched": ("photos", SITES | FROZEN | {"data.crop": 0}),
    "replay": ("photos", SITES | FROZEN | REPLAY),
    "replay-killed": ("photos", SITES | FROZEN | REPLAY),
    "no-preset": (None, SITES | FROZEN | {"train.rounds": 2, "buffer.size": 4}),
    "deployed": ("photos", FROZEN),
    "deployed-no-preset": (None, FROZEN | {"train.rounds": 2, "buffer.size": 4}),
}
SWEEP = f"""
data = {{ sites = "{WORK}/sites" }}
model = {{ name = "{WORK}/backbone", precision = "float32" }}
train = {{ rounds = 1 }}
buffer = {{ size = 0 }}
grid = {{ method = ["fedavg"] }}
"""


def picture(kind, shade):
    """A wide one, whose edge differs from its middle."""
    pixels = np.full((20, 60, 3), shade, np.uint8)
    pixels[:, 24:36, kind], pixels[:, :8, 2 - kind] = 255, 0
    return Image.fromarray(pixels)


def save_backbone(folder):
    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        hidden_size=8,
        num_hidden_layers=2,
        num_attention_heads=2,
        mlp_ratio=1,
        image_size=28,
        patch_size=14,
        initializer_range=0.1,
    )
    transformers.Dinov2Model(config).save_pretrained(folder)
    transformers.BitImageProcessor().save_pretrained(folder)


def run(name, preset, values):
    def intercept(message, answer):
        reply, order = answer(), grid.order_in(message)
        if (
            name.endswith("killed")
            and order
            and order.step == 2 + (name == "photos-killed")
        ):
            raise KeyboardInterrupt
        return reply

    nodes = grid.DirectGrid.simulating(2, intercept=intercept)
    if name.startswith("deployed"):
        nodes.nodes = {
            node: {
                "site": site,
                "data": str(WORK / "sites" / site),
                "state": str(WORK / f"{name}-{site}"),
            }
            for node, site in enumerate(["north", "south"], 10)
        }
    job = Job(values=read_values(preset) | values | {"device": "cpu"}, out=WORK / name)
    with suppress(KeyboardInterrupt):
        grid.serve({"job": job.model_dump_json()}, nodes)


def main():
    assert FORMAT == 2
    shutil.rmtree(WORK, ignore_errors=True)
    for start, site in enumerate(["north", "south"]):
        for kind, name in enumerate(["red", "green"]):
            (folder := WORK / "sites" / site / "1" / name).mkdir(parents=True)
            for shade in range(40 + 10 * start, 160, 20):
                picture(kind, shade).save(folder / f"{shade}.png")
    save_backbone(WORK / "backbone")
    for name, (preset, values) in RUNS.items():
        run(name, preset, values)

    flower.simulate = grid.simulate_directly
    for name, start in {"photos": 'preset = "photos"', "no-preset": ""}.items():
        (file := WORK / f"sweep-{name}.toml").write_text(start + SWEEP)
        Sweep(file, [], WORK / f"sweep-{name}").run(lambda event: None)

    pictures = sorted(WORK.glob("sites/north/1/*/*.png"))
    probabilities = {
        name: Model(WORK / name, device="cpu").probabilities(pictures).tolist()
        for name in ("photos", "stretched", "no-preset")
    }
    expected = {"probabilities": probabilities, "runs": RUNS}
    (WORK / "expected.json").write_text(json.dumps(expected))

    shutil.rmtree(WORK / "cache")
    for pattern in ["**/report.html", "sweep-*/*.p[nd][gf]", "sweep-*/flower.log"]:
        for path in WORK.glob(pattern):
            path.unlink()
    shutil.make_archive(str(HERE / "format-2"), "zip", WORK)


if __name__ == "__main__":
    main()
