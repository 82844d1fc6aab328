"""`fedrnc export`: the model as one ONNX file."""

import importlib.util
import json
import logging
import warnings
from pathlib import Path

import torch

from fedrnc.base.errors import UserError
from fedrnc.results.model_file import open_model
from fedrnc.storage import write_atomically


def export_onnx(source: Path, out: Path) -> None:
    """Write the model as one ONNX file.

    It maps uint8 `images`, (batch, height, width, 3), to what `predict` gives.
    """
    if importlib.util.find_spec("onnxscript") is None:
        raise UserError("export needs the package onnxscript; install it with pip")
    card, model = open_model(source, "cpu")
    shape, free = (2, card.size, card.size, 3), {0: "batch"}
    if card.pretrained and card.pretrained.framed:
        shape, free = (2, card.size, 2 * card.size, 3), free | {1: "height", 2: "width"}
    example = torch.zeros(shape, dtype=torch.uint8)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            model,
            (example,),
            input_names=["images"],
            output_names=["probabilities", "strangeness"][: 1 + bool(model.judge)],
            dynamic_shapes=(free,),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    program.model.metadata_props["classes"] = json.dumps(card.classes)
    program.model.metadata_props["size"] = json.dumps(card.size)
    program.model.metadata_props["crop"] = json.dumps(card.crop)
    program.model.metadata_props["bits"] = json.dumps(card.bits)
    for node in program.model.graph:  # these name source files on this machine
        node.metadata_props.clear()
    write_atomically(out, program.model_proto.SerializeToString())
