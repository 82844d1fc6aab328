"""A pretrained backbone's weights have two sets of names.

Those in memory change between releases of transformers, which may even split a weight.
Those of the model's own checkpoint do not, so they are the ones that our files hold.
"""

from functools import lru_cache

import torch
from torch import nn

from fedrnc.base.errors import UserError
from fedrnc.learning.models import GLOBAL_GENERATOR
from fedrnc.learning.pretrained import blank_backbone
from fedrnc.maths import Arrays, Records
from fedrnc.settings.design import Design, Pretrained

NETWORK = "backbone.network."


def on_disk(design: Design, records: Records) -> Records:
    """Rename the backbone's weights in each record, as `save_pretrained` would."""
    spec = design.pretrained
    return {n: _for_file(spec, r) for n, r in records.items()} if spec else records


def in_memory(design: Design, records: Records) -> Records:
    """Undo `on_disk`, by the library's loader.

    Format 1 held the names in memory. The loader takes those too: they are either the
    checkpoint's, from before a renaming, or the ones that it would give.
    """
    spec = design.pretrained
    return {n: _for_memory(spec, r) for n, r in records.items()} if spec else records


def _for_file(spec: Pretrained, record: Arrays) -> Arrays:
    from transformers.core_model_loading import revert_weight_conversion

    weights, rest = _parts(record)
    network = _outline(spec)
    known = {k: (v.shape, v.dtype) for k, v in network.state_dict().items()}
    if not weights or any(
        known.get(key) != (value.shape, value.dtype) for key, value in weights.items()
    ):
        return record  # such as one number for each layer
    return rest | _arrays(revert_weight_conversion(network, weights))  # type: ignore[arg-type]


def _for_memory(spec: Pretrained, record: Arrays) -> Arrays:
    weights, rest = _parts(record)
    outline = _outline(spec)
    if {*weights} <= {*outline.state_dict()}:
        return record
    with GLOBAL_GENERATOR, torch.random.fork_rng(devices=[]):
        network, report = type(outline).from_pretrained(  # type: ignore[attr-defined]
            None,
            config=outline.config,
            state_dict=weights,
            dtype=torch.float32,
            output_loading_info=True,
        )
    if unknown := sorted(report["unexpected_keys"]):
        raise UserError(
            f"this release of transformers has no weight {unknown[0]}; upgrade it, or "
            "install the one that the run was trained with"
        )
    found = network.state_dict().items()
    return rest | _arrays({k: v for k, v in found if k not in report["missing_keys"]})


@lru_cache(maxsize=1)
def _outline(spec: Pretrained) -> nn.Module:
    """The network with names and shapes, but no values."""
    with GLOBAL_GENERATOR, torch.device("meta"):
        return blank_backbone(spec).network


def _parts(record: Arrays) -> tuple[dict[str, torch.Tensor], Arrays]:
    rest = {k: v for k, v in record.items() if not k.startswith(NETWORK)}
    ours = (key for key in record if key not in rest)
    return {key.removeprefix(NETWORK): torch.tensor(record[key]) for key in ours}, rest


def _arrays(weights: dict[str, torch.Tensor]) -> Arrays:
    return {NETWORK + key: value.numpy() for key, value in weights.items()}
