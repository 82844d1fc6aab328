"""oneDNN's layers and attention, against their definitions in float64."""

import pytest
import torch
from torch.nn import functional

from fedrnc.learning.backbones import kernels

TYPES = pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.03)]
)


def draws(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def error(found, exact):
    return ((found - exact).norm() / exact.norm()).item()


@TYPES
@pytest.mark.parametrize("tokens", [1, 7, 257])
@pytest.mark.parametrize(("spread", "shift"), [(1, 0), (1, 100), (30, 0)])
def test_attention_holds_with_scores_that_would_overflow(
    monkeypatch, dtype, tolerance, tokens, spread, shift
):
    monkeypatch.setattr(kernels, "_pays_by_head", lambda _: True)
    three = draws(3, tokens, 3, 2, 16)
    three[1, :, 0] *= spread  # of one image's scores
    three[:, :, 1] += shift  # of all keys
    three = three.to(dtype)
    query, key, value = three.double().permute(2, 0, 3, 1, 4)
    weights = (query @ key.mT / kernels.query_scale(16) / 4).softmax(-1)
    exact = (weights @ value).transpose(1, 2).flatten(2)
    found = kernels.attention(three, None)
    assert error(found, exact) < tolerance * (3 if spread > 1 else 1)
    assert error(kernels.attention(three, 1), exact[:, :1]) < tolerance
    if kernels.works(dtype):
        assert torch.equal(kernels.attention(three[2:], None), found[2:])


@TYPES
@pytest.mark.parametrize("gelu", [False, True])
@pytest.mark.parametrize("fault", [None, "missing", "wrong"])
def test_a_layer_is_right_whatever_pytorchs_private_kernel_does(
    monkeypatch, dtype, tolerance, gelu, fault
):
    if fault:
        kernel = None if fault == "missing" else lambda *_: torch.ones(64, 64)
        monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", kernel, False)
        monkeypatch.setattr(kernels, "works", kernels.works.__wrapped__)
    weight, bias, rows = draws(48, 32), draws(48), draws(2, 5, 64)[..., ::2]
    exact = rows.double() @ weight.double().T + bias
    layer = kernels.packed(kernels.Dense(weight.to(dtype), bias.to(dtype), gelu))
    assert error(layer(rows), functional.gelu(exact) if gelu else exact) < tolerance
    if dtype == torch.float32:
        assert layer.weight.is_mkldnn == (kernels.on_x86() and not fault)
