"""FedCBC, on cases worked by hand."""

import numpy as np
import pytest
from pytest import approx

from fedrnc.learning.autoencoders import Stack
from fedrnc.maths.head import NEVER
from fedrnc.protocol.messages import Reply
from fedrnc.strategies.continual.fedcbc import method as fedcbc
from fedrnc.strategies.interface.records import final_weights
from fedrnc.strategies.interface.server import Server
from fedrnc.strategies.interface.sums import Totals
from tests.by_hand import HandSite, head, on_circle


def rng():
    return np.random.default_rng(0)


def constant(outputs, mean=0):
    """Autoencoders of two features, which rebuild anything as these outputs."""
    shapes = {"encoder": (3, 1), "code": (2, 2), "decoder": (2, 1), "output": (2, 2)}
    layers = {k: np.zeros((len(outputs), *s), np.float32) for k, s in shapes.items()}
    layers["output"][:, -1], layers["code"][:, -1, 0] = outputs, mean
    return layers


def test_fedcbc_predicts_the_class_whose_autoencoder_has_the_lowest_loss():
    """The feature is scaled to (1, 1). A code's mean of 2 has a KL of 2."""
    layers = constant([[1, 1], [1, -1], [1, 1]], mean=[2, 0, 0])
    classifier = {f"head.{name}": layer for name, layer in layers.items()}
    classifier["head.bias"] = np.float32([0, 0, NEVER])
    site = HandSite([[7, 7]], [0], head(np.ones((3, 2))))
    model = site.model(final_weights(site.received | {"classifier": classifier}))
    assert site.logits(model, np.arange(1))[0] == approx([-0.5 * 2, -4, NEVER])


def test_fedcbc_fuses_by_what_models_generate_and_not_by_their_weights():
    """Scaled, class 0's teachers generate (1, 1) and (1, -1). Class 1 has one."""
    values = {"fedcbc.hidden": 1, "fedcbc.code": 1, "fedcbc.steps": 150}
    site = HandSite([[0, 0]], [0], head(np.zeros((3, 2))), values | {"fedcbc.lr": 0.05})
    sent = [
        constant([[2, 2], [3, 4]]) | {"classes": np.array([0, 1])},
        constant([[1, -1]]) | {"classes": np.array([0])},
        constant([[5, 5]]) | {"classes": np.array([3])},  # there is no such class
        constant([[5, 5]]) | {"classes": np.array([1, 2])},  # one lacks its model
    ]
    totals = Totals({}, 0, [Reply({"autoencoders": record}) for record in sent])
    server = Server(
        site.received | fedcbc.gather(site.received, totals), 0, rng(), "cpu"
    )
    fused = site.method(fedcbc.FedCBC).fuse(server)["classifier"]
    stack = Stack.of(fedcbc.layers_of(fused, np.arange(2)), "cpu")
    made = stack.generate(1, rng())[:, 0].numpy()
    assert made == approx(np.array([[1, 0], [3, 4]]), abs=0.1)  # the mean is (1.5, 0.5)
    assert fused["head.bias"].tolist() == [0, 0, NEVER]
    assert server.work == 150 * 32 * 2


@pytest.mark.parametrize(("private", "classes"), [(False, [0, 1]), (True, [0])])
def test_fedcbc_sends_no_generator_of_a_few_own_images(private, classes):
    points, values = on_circle(*range(9)), {"fedcbc.steps": 1}
    site = HandSite(points, [0] * 5 + [1] * 4, head(np.zeros((2, 2))), values, private)
    sent = site.method(fedcbc.FedCBC).fit_own_classes(site).records["autoencoders"]
    assert sent["classes"].tolist() == classes
    assert len(sent["decoder"]) == len(classes)
