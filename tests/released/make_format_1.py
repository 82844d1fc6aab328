"""Write format-1.zip with the release itself, from generated pictures.

    git worktree add /tmp/release c19b30c
    pip install --target /tmp/older transformers==5.17.0 "huggingface-hub<2" --no-deps
    PYTHONPATH=/tmp/release:/tmp/older python tests/released/make_format_1.py

The transformers release is the last before its DINOv2 got other names in memory.
"""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
import transformers
from fedrnc.processes import QUIET
from PIL import Image

HERE, WORK = Path(__file__).resolve().parent, Path("/tmp/format-1")
os.environ.update(QUIET, XDG_CACHE_HOME=str(WORK / "cache"))

from fedrnc.cli import own_data, sweep  # noqa: E402
from fedrnc.deploy.provision import provision  # noqa: E402
from fedrnc.predict import Model  # noqa: E402
from tests import farm, grid  # noqa: E402

SMALL = {"clients": 2, "model.name": "lenet", "buffer.size": 10, "train.lr": 0.05}
BENCHMARK = SMALL | {"data.path": str(WORK / "stripes"), "split.samples": 6}
OWN = SMALL | {"train.epochs": 4, "train.lr": 0.02}
PLUGIN = "everything:Everything+everything:Doubter"
SWEEP = """
clients = 2
tasks = 1
device = "cpu"
data = { size = 16 }
model = { name = "lenet" }
split = { samples = 10 }
train = { rounds = 1 }
fedprox = { mu = 1 }

[grid]
method = ["fedavg", "fedprox"]
"""


def stripes(kind, shade):
    """Eight classes, which the archive can compress."""
    pixels = np.full((16, 16, 3), shade, np.uint8)
    pixels[2 * kind : 2 * kind + 2] = [255 * (kind >> bit & 1) for bit in range(3)]
    return Image.fromarray(pixels)


def run(name, values, stop_at=None):
    """With `stop_at`, the server dies in that step, after the first site's work."""

    def intercept(message, answer):
        reply, order = answer(), grid.order_in(message)
        if order and order.step == stop_at:
            raise KeyboardInterrupt
        return reply

    with suppress(KeyboardInterrupt):
        nodes = grid.DirectGrid.simulating(2, intercept=intercept)
        grid.run(WORK / name, BENCHMARK | values, nodes)


def save_backbone(folder):
    """With SwiGLU, some weights were not only renamed, but split in two."""
    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        mlp_ratio=1,
        image_size=16,
        patch_size=8,
        initializer_range=0.3,
        use_swiglu_ffn=True,
    )
    transformers.Dinov2Model(config).save_pretrained(folder)
    transformers.BitImageProcessor().save_pretrained(folder)


def own_runs():
    """A simulated and a deployed run, each with decisions that have yet to act."""
    farm.first_task(WORK / "farm/sites")
    farm.train(WORK / "farm", OWN)
    nodes = {
        node: {
            "site": site,
            "data": str(WORK / "farm/sites" / site),
            "state": str(WORK / "deployed" / site),
        }
        for node, site in enumerate(["north", "south"], 10)
    }
    grid.run(WORK / "deployed/run", OWN | {"tasks": None}, grid.DirectGrid(nodes))
    rows = [f"{file},retype,blue" for file in farm.PLANTED[:3]]
    rows += [f"{farm.PLANTED[3]},exclude,"]
    (WORK / "decisions.csv").write_text("\n".join(["file,decision,label", *rows]))
    for state in ("farm/run/sites/north", "deployed/north"):
        own_data.decide(WORK / state, WORK / "decisions.csv")
    own_data.review(WORK / "farm/run/sites/north", WORK / "review")


def main():
    assert transformers.__version__ == "5.17.0"
    shutil.rmtree(WORK, ignore_errors=True)
    for kind in range(8):
        (WORK / f"stripes/{kind}").mkdir(parents=True)
        for shade in range(80, 180, 2):
            stripes(kind, shade).save(WORK / f"stripes/{kind}/{shade}.png")
    save_backbone(WORK / "backbone")
    frozen = {"model.name": str(WORK / "backbone")}
    runs = {  # each is run to its end, and again up to a step of its second task
        "benchmark": ({}, 7),
        "plus": ({"method": "fedrnc-plus"}, 8),
        "plugin": ({"method": PLUGIN, "plugin.smoothing": 0.2}, 9),
        "tuned": (frozen | {"method": "ewc", "model.frozen": False}, 5),
    }
    for name, (values, step) in runs.items():
        run(name, values)
        run(f"{name}-killed", values, step)
    run("frozen", frozen)
    own_runs()

    (WORK / "sweep.toml").write_text(SWEEP)
    sweep.run_sweep(WORK / "sweep.toml", [], WORK / "sweep", None)
    provision(WORK / "keys", ["north", "south"], ["server.example"])
    files = (f for f in (WORK / "keys").rglob("*") if f.is_file())
    layout = sorted(str(file.relative_to(WORK / "keys")) for file in files)

    pictures = [stripes(kind, 101) for kind in range(8)]
    for kind, picture in enumerate(pictures):
        picture.save(WORK / f"picture-{kind}.png")
    probabilities = {
        name: Model(WORK / name, device="cpu").probabilities(pictures).tolist()
        for name in ("benchmark", "frozen", "tuned", "farm/run")
    }
    expected = {"provisioned": layout, "probabilities": probabilities}
    (WORK / "expected.json").write_text(json.dumps(expected))

    for folder in ("stripes", "cache", "keys", "sweep/splits"):
        shutil.rmtree(WORK / folder)
    for name in ("plus", "plugin"):  # only what a resumed run is compared with
        shutil.rmtree(WORK / name / "sites")
        (WORK / name / "model.safetensors").unlink()
    unneeded = ["**/report.html", "sweep/*.p[nd][gf]", "sweep/flower.log"]
    for pattern in [*unneeded, "sweep/cells/*/data", "review/*.html"]:
        for path in WORK.glob(pattern):
            path.unlink()
    shutil.make_archive(str(HERE / "format-1"), "zip", WORK)


if __name__ == "__main__":
    main()
