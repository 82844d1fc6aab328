"""An exported backbone in ONNX Runtime and OpenVINO, on one core, without telemetry.

Each contender takes the ONNX file and some images, and returns a pass over images.
"""

import os
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from turns import Pass

from fedrnc.maths import Array, framing

os.environ.update(ORT_DISABLE_TELEMETRY="1", CI="true", NNCF_CI="true")


def pixels_of(image: Array) -> Array:
    """Turn a packed picture into a batch of one, from -1 to 1."""
    pixels = framing.unpack(image).transpose(2, 0, 1)[None]
    return np.ascontiguousarray(pixels, np.float32) / 127.5 - 1


def one_by_one(compute: Pass) -> Pass:
    return lambda images: np.concatenate([compute(pixels_of(one)) for one in images])


def in_onnxruntime(precision: str, file: Path, samples: Array) -> Pass:
    import onnxruntime

    if precision == "int8":
        from onnxruntime.quantization import quantize_dynamic

        exact, file = file, file.with_name("int8.onnx")
        quantize_dynamic(exact, file, ["MatMul"], per_channel=True, reduce_range=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options)
    return one_by_one(lambda pixels: session.run(None, {"pixels": pixels})[0])


def in_openvino(precision: str, file: Path, samples: Array) -> Pass:
    import openvino

    model = (core := openvino.Core()).read_model(file)
    if precision == "int8":  # calibrated on pictures that it is then judged by
        import nncf

        data = nncf.Dataset([*map(pixels_of, samples)])
        model = nncf.quantize(model, data, model_type=nncf.ModelType.TRANSFORMER)
    hint = "bf16" if precision == "bfloat16" else "f32"
    options = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": hint}
    run = core.compile_model(model, "CPU", options)
    return one_by_one(lambda pixels: run(pixels)[0])


def installed(precision: str) -> dict[str, Callable[[Path, Array], Pass]]:
    """The runtimes that are installed, and have this precision."""
    found = {}
    if find_spec("onnxruntime") and precision != "bfloat16":
        found["ONNX Runtime"] = partial(in_onnxruntime, precision)
    if find_spec("openvino") and (precision != "int8" or find_spec("nncf")):
        found["OpenVINO"] = partial(in_openvino, precision)
    return found
