"""Write format-2.zip with the release itself, from generated pictures.

git worktree add /tmp/release d3eedf0
PYTHONPATH=/tmp/release python tests/released/make_format_2.py

It holds no key folder. The only secrets in it are those of two simulated secure sums.
"""

import json
import os
import shutil
from contextlib import suppress
from itertools import product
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
from fedrnc.sites import audit  # noqa: E402
from fedrnc.sites.budget import Account  # noqa: E402
from fedrnc.strategies.engine.checkpoint import Checkpoint  # noqa: E402

from fedrnc.cli import oversight  # noqa: E402
from fedrnc.deploy import entries  # noqa: E402
from fedrnc.deploy.app_code import OUR_ENTRY, AppCode  # noqa: E402
from fedrnc.deploy.approvals import Approvals  # noqa: E402
from fedrnc.launch import flower  # noqa: E402
from fedrnc.predict import Model  # noqa: E402
from fedrnc.review.outputs import write_review  # noqa: E402
from fedrnc.review.verdicts import StoredSite  # noqa: E402
from fedrnc.settings.values import read_values  # noqa: E402
from fedrnc.sweep.run import Sweep  # noqa: E402
from tests import farm, grid  # noqa: E402

SITES = {"data.sites": str(WORK / "sites")}
FROZEN = {"model.name": str(WORK / "backbone"), "model.precision": "float32"}
REPLAY = {"method": "replay", "train.rounds": 2, "buffer.size": 4}
SECURE = {"privacy.secure-sum": True, "privacy.epsilon": 4}
SPLIT = {"data.path": str(WORK / "cache/shades"), "data.size": 16, "clients": 2}
SPLIT |= {"tasks": 2, "split.visible": 2, "split.hidden": 1, "split.samples": 6}
SPLIT |= {"train.rounds": 2, "buffer.size": 10}
RUNS = {  # the preset, and the values over it
    "photos": ("photos", SITES | FROZEN),
    "photos-killed": ("photos", SITES | FROZEN),
    "stretched": ("photos", SITES | FROZEN | {"data.crop": 0}),
    "replay": ("photos", SITES | FROZEN | REPLAY),
    "replay-killed": ("photos", SITES | FROZEN | REPLAY),
    "no-preset": (None, SITES | FROZEN | {"train.rounds": 2, "buffer.size": 4}),
    "deployed": ("photos", FROZEN),
    "deployed-no-preset": (None, FROZEN | {"train.rounds": 2, "buffer.size": 4}),
    "benchmark": (None, FROZEN | SPLIT),
    "benchmark-killed": (None, FROZEN | SPLIT),
    "secure-killed": ("photos", SITES | FROZEN | SECURE),
    "secure-masked": ("photos", SITES | FROZEN | SECURE),
}
POLICY = f'epsilon = 8\nbackbones = ["{WORK}/backbone"]\n'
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


def after_step(step):
    """Kill the server once a site has done this step."""
    return lambda message: (order := grid.order_in(message)) and order.step == step


def while_unmasking(message):
    """Kill it once a site has given its shares of the second sum."""
    if not (WORK / "secure-masked/checkpoint.safetensors").exists():
        return False
    progress = Checkpoint.load(WORK / "secure-masked").progress
    return progress.unmasking and progress.step == 2


KILLS = {
    "photos-killed": after_step(3),
    "replay-killed": after_step(2),
    "benchmark-killed": after_step(6),
    "secure-killed": after_step(2),
    "secure-masked": while_unmasking,
}


def deployed(name, sites="sites", **more):
    return {
        node: {
            "site": site,
            "data": str(WORK / sites / site),
            "state": str(WORK / f"{name}-{site}"),
            **more,
        }
        for node, site in enumerate(["north", "south"], 10)
    }


def run(name, preset, values, nodes=2, kills=None):
    """Begin or resume it. A site with a policy logs as under `fedrnc site`."""

    def intercept(message, answer):
        reply, config = answer(), sites.nodes[message.metadata.dst_node_id]
        if "policy" in config:
            state, asked = Path(config["state"]), entries.of_message(message)
            state.mkdir(exist_ok=True)
            audit.append(state, asked)
            audit.append(state, entries.of_reply(asked, reply.content, None))
        if kills and kills(message):
            raise KeyboardInterrupt
        return reply

    if isinstance(nodes, int):
        sites = grid.DirectGrid.simulating(nodes, intercept=intercept)
    else:
        sites = grid.DirectGrid(nodes, intercept=intercept)
    values, out = read_values(preset) | values | {"device": "cpu"}, WORK / name
    job = Job(values=values, out=out, resume=out.exists())
    with suppress(KeyboardInterrupt):
        grid.serve({"job": job.model_dump_json()}, sites)
        assert not kills, f"{name} was not killed"


def curated():
    """A run with decisions, a renamed class, a forgotten site and a gone task."""
    sites, north = WORK / "curated-sites", WORK / "curated/sites/north"
    shutil.copytree(WORK / "sites", sites)
    farm.add(sites / "west/1/grey", "grey", 6)
    farm.add(sites / "north/2/blue", "blue", 6)
    for shade in (45, 65):
        picture(1, shade).save(sites / f"north/1/red/{shade}.png")
    values = FROZEN | {"data.sites": str(sites)}
    run("curated", "photos", values, 3)
    lines = [
        "1/red/45.png,retype,green",
        "1/red/65.png,exclude,",
        "1/red/40.png,retype,red",
    ]
    farm.decide(WORK / "cache", north, lines)
    shutil.rmtree(sites / "north/2")
    values |= {"classes.rename": "green=lime", "federation.forget": "west"}
    run("curated", "photos", values, 2)
    write_review(StoredSite(north), WORK / "curated-review")


def private():
    """Deployed sites with a budget, a log and approvals, killed in their second fit."""
    shutil.copytree(WORK / "sites", WORK / "private-sites")
    (WORK / "policy.toml").write_text(POLICY)
    nodes = deployed("private", "private-sites", policy=str(WORK / "policy.toml"))
    run("private", "photos", FROZEN | {"privacy.epsilon": 2}, nodes)
    picture(0, 45).save(WORK / "private-sites/north/1/red/45.png")
    second = after_step(Checkpoint.load(WORK / "private").progress.step + 1)
    run("private", "photos", FROZEN | {"privacy.epsilon": 4}, nodes, second)
    approvals = Approvals(state := WORK / "private-north")
    approvals.add(AppCode(OUR_ENTRY, {"approved.py": b""}))
    approvals.keep_refused(AppCode(OUR_ENTRY, {"refused.py": b""}))
    return oversight.status(state) | {"account": Account.load(state).model_dump()}


def main():
    assert FORMAT == 2
    shutil.rmtree(WORK, ignore_errors=True)
    for start, site in enumerate(["north", "south"]):
        for kind, name in enumerate(["red", "green"]):
            (folder := WORK / "sites" / site / "1" / name).mkdir(parents=True)
            for shade in range(40 + 10 * start, 160, 20):
                picture(kind, shade).save(folder / f"{shade}.png")
    for kind, shade in product(range(3), range(0, 240, 2)):
        folder = WORK / f"cache/shades/{kind}-{shade // 80}"
        folder.mkdir(parents=True, exist_ok=True)
        picture(kind, shade).save(folder / f"{shade}.png")
    save_backbone(WORK / "backbone")
    for name, (preset, values) in RUNS.items():
        nodes = deployed(name) if name.startswith("deployed") else 2
        run(name, preset, values, nodes, KILLS.get(name))
    curated()
    expected = {"runs": RUNS, "private": private()}

    flower.simulate = grid.simulate_directly
    for name, start in {"photos": 'preset = "photos"', "no-preset": ""}.items():
        (file := WORK / f"sweep-{name}.toml").write_text(start + SWEEP)
        Sweep(file, [], WORK / f"sweep-{name}").run(lambda event: None)

    pictures = sorted(WORK.glob("sites/north/1/*/*.png"))
    expected["probabilities"] = {
        name: Model(WORK / name, device="cpu").probabilities(pictures).tolist()
        for name in ("photos", "stretched", "no-preset", "curated")
    }
    (WORK / "expected.json").write_text(json.dumps(expected))

    shutil.rmtree(WORK / "cache")
    for pattern in ["**/*.html", "sweep-*/*.p[nd][gf]", "sweep-*/flower.log"]:
        for path in WORK.glob(pattern):
            path.unlink()
    shutil.make_archive(str(HERE / "format-2"), "zip", WORK)


if __name__ == "__main__":
    main()
