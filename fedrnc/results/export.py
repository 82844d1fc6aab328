"""`fedrnc export`: the model as one file, with its card beside it."""

import importlib.util
import json
import logging
import warnings
from pathlib import Path

import torch

from fedrnc.base.errors import UserError
from fedrnc.model_store.card import card_beside, write_card
from fedrnc.model_store.network import ModelHeader, Predictor, predictor_of
from fedrnc.results.model_file import MODEL, read_model, save_whole
from fedrnc.results.model_info import plain_info
from fedrnc.storage import write_atomically


def export(source: Path, out: Path) -> Path:
    """Write the model as ONNX, or as one safetensors file. Returns its card's path."""
    header, arrays = read_model(source)
    if out.suffix.lower() == ".safetensors":
        save_whole(out, header, arrays)
    else:
        _write_onnx(header, predictor_of(header, arrays, "cpu"), out)
    file = source if source.is_file() else source / MODEL
    write_card(out, header.info or plain_info(header, file))
    return card_beside(out)


def _write_onnx(header: ModelHeader, model: Predictor, out: Path) -> None:
    """Write a model as one ONNX file.

    It maps uint8 `images`, (batch, height, width, 3), to what `predict` gives.
    """
    if importlib.util.find_spec("onnxscript") is None:
        raise UserError("export needs the package onnxscript; install it with pip")
    shape, free = (2, header.size, header.size, 3), {0: "batch"}
    if header.pretrained and header.pretrained.framed:
        shape, free = (
            (2, header.size, 2 * header.size, 3),
            free | {1: "height", 2: "width"},
        )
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
    program.model.metadata_props["classes"] = json.dumps(header.classes)
    program.model.metadata_props["size"] = json.dumps(header.size)
    program.model.metadata_props["crop"] = json.dumps(header.crop)
    program.model.metadata_props["bits"] = json.dumps(header.bits)
    for node in program.model.graph:  # these name source files on this machine
        node.metadata_props.clear()
    write_atomically(out, program.model_proto.SerializeToString())
