"""Images a second through a frozen backbone: ours, transformers and two runtimes.

    python benchmarks/feature_pass.py --photos FOLDER

On a CPU each gets one core. ONNX Runtime, OpenVINO and its quantiser NNCF take part if
they are installed. Without --photos the images are noise, and the cosines say little.
"""

import argparse
import importlib.util
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch.nn.functional import cosine_similarity

from fedrnc.data_prep.readers.folders import files_below
from fedrnc.data_prep.readers.images import is_image, read_image
from fedrnc.learning.backbones.feature_pass import FeaturePass
from fedrnc.learning.backbones.pretrained import open_backbone
from fedrnc.learning.devices import choose_device
from fedrnc.learning.models import scaled
from fedrnc.maths import Array
from fedrnc.settings.architecture import Architecture
from fedrnc.settings.sections import Frame

Pass = Callable[[Array], Array]
BATCH, GPU_BATCH = 16, 64
PLAIN = "transformers, float32"


def in_batches(compute: Pass, size: int = BATCH) -> Pass:
    return lambda images: np.concatenate(
        [compute(images[i : i + size]) for i in range(0, len(images), size)]
    )


def pixels_of(images: Array) -> Array:
    return scaled(torch.tensor(images)).contiguous().numpy()


def with_onnxruntime(file: Path) -> Iterator[tuple[str, Pass]]:
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic

    small, options = file.with_name("int8.onnx"), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    quantize_dynamic(file, small, ["MatMul"], per_channel=True, reduce_range=True)
    for name, model in {"float32": file, "int8": small}.items():
        session = onnxruntime.InferenceSession(model, options)
        yield (
            f"ONNX Runtime, {name}",
            in_batches(lambda x, s=session: s.run(None, {"pixels": pixels_of(x)})[0]),
        )


def with_openvino(file: Path, samples: Array) -> Iterator[tuple[str, Pass]]:
    os.environ["CI"] = os.environ["NNCF_CI"] = "true"  # which turn their telemetry off
    import openvino

    core = openvino.Core()
    models = {"its default": core.read_model(file)}
    if importlib.util.find_spec("nncf"):
        import nncf

        models["int8, calibrated on these images"] = nncf.quantize(
            core.read_model(file),
            nncf.Dataset(np.split(pixels_of(samples), len(samples) // BATCH)),
            model_type=nncf.ModelType.TRANSFORMER,
        )
    for name, model in models.items():
        run = core.compile_model(model, "CPU", {"INFERENCE_NUM_THREADS": 1})
        yield f"OpenVINO, {name}", in_batches(lambda x, r=run: r(pixels_of(x))[0])


def contenders(
    name: str, images: Array, device: str, scratch: Path
) -> Iterator[tuple[str, Pass]]:
    size = images.shape[1]
    backbone = open_backbone(name, size).to(device)

    @torch.inference_mode()
    def plain(batch: Array) -> Array:
        return backbone(scaled(torch.tensor(batch, device=device))).cpu().numpy()

    yield PLAIN, in_batches(plain, BATCH if device == "cpu" else GPU_BATCH)
    architecture = Architecture(
        model=name, size=size, pretrained=backbone.spec, frozen=True
    )
    for precision in ("float32", "auto"):
        way = FeaturePass.of(
            architecture.model_copy(update={"precision": precision}), device
        )
        yield f"FedRNC, {way.precision}", way
    if device == "cpu":
        file, example = scratch / "model.onnx", torch.tensor(pixels_of(images[:BATCH]))
        program = torch.onnx.export(backbone, (example,), verbose=False)
        program.save(file)
        if importlib.util.find_spec("onnxruntime"):
            yield from with_onnxruntime(file)
        if importlib.util.find_spec("openvino"):
            yield from with_openvino(file, images)


def images_for(args: argparse.Namespace) -> Array:
    count = max(args.images // BATCH, 1) * BATCH
    if not args.photos:
        shape = (count, args.size, args.size, 3)
        return np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    files = [*filter(is_image, files_below(args.photos))]
    chosen = np.linspace(0, len(files) - 1, count).astype(int)
    return np.stack([read_image(files[i], Frame(args.size, 0.875)) for i in chosen])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--photos", type=Path)
    parser.add_argument("--model", default="facebook/dinov2-small")
    parser.add_argument("--size", type=int, default=98)
    parser.add_argument("--images", type=int, default=64)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    images, device = images_for(args), choose_device(args.device)
    if device == "cpu":
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        torch.set_num_threads(1)
    with TemporaryDirectory() as scratch:
        passes = dict(contenders(args.model, images, device, Path(scratch)))
        speeds, features = {name: [] for name in passes}, {}
        for _ in range(6):
            for name, compute in passes.items():
                compute(images[:BATCH])  # it may have to load its weights
                began = time.perf_counter()
                features[name] = torch.tensor(compute(images))
                speeds[name].append(len(images) / (time.perf_counter() - began))
    print("| | Images/s | Over transformers' | Mean cosine | Least |")
    print("|---" + "|---:" * 4 + "|")
    for name, speed in speeds.items():
        cosines = cosine_similarity(features[name], features[PLAIN])
        ratio = median(speed) / median(speeds[PLAIN])
        print(
            f"| {name} | {median(speed):.0f} | {ratio:.2f} "
            f"| {cosines.mean():.4f} | {cosines.min():.4f} |"
        )


if __name__ == "__main__":
    main()
