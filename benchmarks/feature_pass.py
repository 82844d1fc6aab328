"""The feature pass of `photos`, beside transformers, two runtimes and its products.

    python benchmarks/feature_pass.py --photos FOLDER ...

Each contender has a process of its own, and they take turns, on a CPU on one core. ONNX
Runtime, OpenVINO and its quantiser NNCF take part if they are installed. Without
--photos the images are noise, and the cosines say little. To imitate a CPU without
bfloat16, set ONEDNN_MAX_CPU_ISA, and for AVX2 also ATEN_CPU_CAPABILITY.
"""

import argparse
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import runtimes
import torch
from turns import Contender, Pass, apart, take_turns, use_one_thread

from fedrnc.base.memory import keep_freed_memory
from fedrnc.data_prep.readers.folders import files_below
from fedrnc.data_prep.readers.images import is_image, read_image
from fedrnc.learning.backbones import kernels
from fedrnc.learning.backbones.feature_pass import FeaturePass, precision_on
from fedrnc.learning.backbones.preprocessing import shown
from fedrnc.learning.backbones.pretrained import checked_backbone, describe_backbone
from fedrnc.learning.devices import choose_device
from fedrnc.learning.models import scaled
from fedrnc.maths import Array, framing
from fedrnc.settings.architecture import Architecture
from fedrnc.settings.sections import Frame, Settings
from fedrnc.settings.values import read_values
from fedrnc.strategies.checks import build_settings

BATCH, GPU_BATCH = 8, 64
PLAIN = "`transformers`, float32"


def plain(architecture: Architecture, device: str) -> Pass:
    backbone = checked_backbone(architecture).to(choose_device(device))
    size = BATCH if device == "cpu" else GPU_BATCH

    @torch.inference_mode()
    def compute(images: Array) -> Array:
        features = np.empty((len(images), backbone.spec.width), np.float32)
        for group in framing.by_shape(images):
            for rows in np.split(group, range(size, len(group), size)):
                batch = torch.from_numpy(shown(images[rows], backbone.spec)).to(device)
                features[rows] = backbone(scaled(batch)).cpu().numpy()
        return features

    return compute


def ours(architecture: Architecture, device: str, precision: str) -> Pass:
    chosen = architecture.model_copy(update={"precision": precision})
    return FeaturePass.of(chosen, choose_device(device))


def linear_layers(architecture: Architecture, precision: str) -> Pass:
    """Every block's four products for every token, by our kernels, and nothing else."""
    keep_freed_memory()
    network = kernels.packed(ours(architecture, "cpu", precision).load())
    layers = [m for m in network.blocks.modules() if isinstance(m, kernels.Dense)]
    inputs = {}
    for layer in layers:
        layer.gelu, width = False, layer.weight.shape[1]
        inputs[width] = torch.randn(4096, width, dtype=layer.weight.dtype)

    @torch.inference_mode()
    def compute(images: Array) -> Array:
        for image in images:
            tokens = 1 + framing.unpack(image).size // (3 * network.patch**2)
            for layer in layers:
                layer(inputs[layer.weight.shape[1]][:tokens])
        return np.empty((len(images), 0))

    return compute


def export(architecture: Architecture, images: Array, file: Path) -> float:
    """Export our own network, which both runtimes run faster than transformers'.

    If all pictures have one shape, so has the graph, which is faster again.
    """
    began, network = time.perf_counter(), ours(architecture, "cpu", "float32").load()
    example, free = torch.from_numpy(runtimes.pixels_of(images[0])), None
    if len(framing.by_shape(images)) > 1:
        example, free = torch.zeros(1, 3, 168, 280), ({2: "height", 3: "width"},)
    program = torch.onnx.export(
        network.eval(), (example,), dynamic_shapes=free, verbose=False
    )
    program.save(file)
    return time.perf_counter() - began


def described(settings: Settings, device: str) -> tuple[Architecture, str, str]:
    architecture = Architecture.of(settings, describe_backbone(settings))
    device = choose_device(device)
    return architecture, device, precision_on(architecture, device)


def images_for(folders: list[Path], count: int, size: int) -> Array:
    rng = np.random.default_rng(0)
    if not folders:
        shapes = [framing.fitted(*sides, size) for sides in ((1, 1), (3, 4), (4, 3))]
        noise = (rng.integers(0, 256, (*shapes[i % 3], 3), "u1") for i in range(count))
        return np.stack([framing.pack(picture, size) for picture in noise])
    files = [rng.permutation([*filter(is_image, files_below(f))]) for f in folders]
    chosen = np.resize([*zip(*files, strict=False)], count)
    return np.stack([read_image(file, Frame(size, "whole")) for file in chosen])


def contenders(
    settings: Settings, args: argparse.Namespace, file: Path
) -> dict[str, Callable[[], Pass]]:
    architecture, device, auto = apart(described, settings, args.device)
    found = {PLAIN: partial(plain, architecture, device)}
    if device != "cpu" or args.alone:
        return found | {f"FedRNC, {auto}": partial(ours, architecture, device, auto)}
    seconds = apart(export, architecture, Contender.images, file)
    print(f"The runtimes first need an export, which took {seconds:.0f} s.\n")
    halves = auto == "bfloat16" and "ONEDNN_MAX_CPU_ISA" not in os.environ
    for precision in args.precisions or ("float32", "bfloat16" if halves else "int8"):
        found[f"FedRNC, {precision}"] = partial(ours, architecture, device, precision)
        for name, make in runtimes.installed(precision).items():
            samples = Contender.images[: args.images]
            found[f"{name}, {precision}"] = partial(make, file, samples)
        if precision != "int8":
            alone = partial(linear_layers, architecture, precision)
            found[f"*Linear layers, {precision}*"] = alone
    return found


def print_table(field: dict[str, Contender], few: int, many: int) -> None:
    exact = torch.tensor(field[PLAIN].features).double()
    print(
        f"| | Images/s, {few} | Over `transformers`' | Images/s, {many} | MB, {few} "
        f"| MB, {many} | Start, s | Mean cosine | Least |\n|---" + "|---:" * 8 + "|"
    )
    for name, one in field.items():
        speed, cosines = median(one.speeds[few]), "|"
        if one.features.size:
            found = torch.cosine_similarity(torch.tensor(one.features).double(), exact)
            cosines = f"{found.mean():.5f} | {found.min():.5f}"
        print(
            f"| {name} | {speed:.1f} | {speed / median(field[PLAIN].speeds[few]):.2f} "
            f"| {one.speeds[many][0]:.1f} | {one.megabytes[few]:.0f} "
            f"| {one.megabytes[many]:.0f} | {one.start:.1f} | {cosines} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--photos", type=Path, nargs="+", default=[])
    parser.add_argument("--model", default="facebook/dinov2-small")
    parser.add_argument("--images", type=int, default=12, help="then ten times as many")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precisions", nargs="+", help="on a CPU")
    parser.add_argument("--alone", action="store_true", help="as on a GPU: no runtimes")
    args = parser.parse_args()
    settings = build_settings(read_values("photos") | {"model.name": args.model})
    use_one_thread(args.device)
    few, many = args.images, 10 * args.images
    Contender.images = images_for(args.photos, many, settings.data.size)
    with TemporaryDirectory() as scratch:
        field = take_turns(contenders(settings, args, Path(scratch, "model.onnx")), few)
    print_table(field, few, many)


if __name__ == "__main__":
    main()
