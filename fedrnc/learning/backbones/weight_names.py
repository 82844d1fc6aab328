"""Convert a pretrained backbone's weights between their two sets of names.

Those in memory change between releases of transformers, which may even split a weight.
Those of the model's own checkpoint do not, so they are the ones that our files hold.
"""

from functools import lru_cache

import torch
from torch import nn

from fedrnc.base.errors import UserError
from fedrnc.learning.backbones.pretrained import blank_backbone
from fedrnc.learning.models import GLOBAL_GENERATOR
from fedrnc.maths import Arrays, Records
from fedrnc.settings.architecture import Architecture, Pretrained

NETWORK = "backbone.network."
Tensors = dict[str, torch.Tensor]


def on_disk(architecture: Architecture, records: Records) -> Records:
    """Rename the backbone's weights in each record, as `save_pretrained` would."""
    spec = architecture.pretrained
    return {n: _for_file(spec, r) for n, r in records.items()} if spec else records


def in_memory(architecture: Architecture, records: Records) -> Records:
    """Undo `on_disk`, by the library's loader.

    Format 1 held the names in memory. The loader takes those too: they are either the
    checkpoint's, from before a renaming, or the ones that it would give.
    """
    spec = architecture.pretrained
    return {n: _for_memory(spec, r) for n, r in records.items()} if spec else records


def check_names(architecture: Architecture, weights: Arrays) -> None:
    """Refuse a model whose weights `in_memory` could not place."""
    if architecture.pretrained and not architecture.frozen:
        expected = _outline(architecture.pretrained).state_dict()
        if lacking := [key for key in expected if NETWORK + key not in weights]:
            raise UserError(
                f"the stored backbone lacks the weight {lacking[0]}; upgrade "
                "transformers, or install the release that it was trained with"
            )


def _for_file(spec: Pretrained, record: Arrays) -> Arrays:
    weights, rest = _parts(record)
    if not (weights and _are_among(weights, _outline(spec).state_dict())):
        return record
    return rest | _arrays(_reverted(_outline(spec), weights))


def _for_memory(spec: Pretrained, record: Arrays) -> Arrays:
    weights, rest = _parts(record)
    if not weights:
        return record
    ours = (outline := _outline(spec)).state_dict()
    if {*weights} <= {*ours} or not _are_among(
        weights, ours | _reverted(outline, ours)
    ):
        return record
    with GLOBAL_GENERATOR, torch.random.fork_rng(devices=[]):
        network, report = type(outline).from_pretrained(  # type: ignore[attr-defined]
            None,
            config=outline.config,
            state_dict=weights,
            dtype=torch.float32,
            output_loading_info=True,
        )
    found = network.state_dict().items()
    return rest | _arrays({k: v for k, v in found if k not in report["missing_keys"]})


def _are_among(weights: Tensors, known: Tensors) -> bool:
    """Whether all these arrays are known weights, by name, shape and type.

    A method's record may also hold other things, such as a number for each layer.
    """
    kinds = {key: (value.shape, value.dtype) for key, value in known.items()}
    return all(kinds.get(k) == (v.shape, v.dtype) for k, v in weights.items())


def _reverted(network: nn.Module, weights: Tensors) -> Tensors:
    from transformers.core_model_loading import revert_weight_conversion

    renamed: Tensors = revert_weight_conversion(network, weights)  # type: ignore[arg-type]
    return renamed


@lru_cache(maxsize=1)
def _outline(spec: Pretrained) -> nn.Module:
    """The network with names and shapes, but no values."""
    with GLOBAL_GENERATOR, torch.device("meta"):
        return blank_backbone(spec).network


def _parts(record: Arrays) -> tuple[Tensors, Arrays]:
    rest = {k: v for k, v in record.items() if not k.startswith(NETWORK)}
    ours = (key for key in record if key not in rest)
    return {key.removeprefix(NETWORK): torch.tensor(record[key]) for key in ours}, rest


def _arrays(weights: Tensors) -> Arrays:
    return {NETWORK + key: value.numpy() for key, value in weights.items()}
