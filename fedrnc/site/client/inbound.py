"""Check the names and shapes of all that a site receives, before any data is touched.

An array of another shape could broadcast over the site's samples. Whether the step then
fails would tell the server how many there are.
"""

from functools import cache

import numpy as np

from fedrnc import learning
from fedrnc.maths import Arrays, Records
from fedrnc.maths.head import HEAD, Shapes, empty_head
from fedrnc.protocol.messages import Problem, SiteError, TrainRequest
from fedrnc.settings.architecture import Architecture
from fedrnc.strategies.catalogue import head_shapes, specs_of
from fedrnc.strategies.interface.phase import Phase


def check_received(received: Records, request: TrainRequest, phase: Phase) -> None:
    """Refuse a record that the phase does not receive, or not in such shapes."""
    settings, model = request.settings, _model_shapes(request)
    allowed = {"weights", *phase.receives}
    if settings.privacy.epsilon:  # then no record may go unchecked
        allowed &= {"weights", *phase.expects}
    _require(bool(phase.addressed) or {*received} <= allowed)
    _require(_shapes(received.get("weights", {})) == model)
    for name in received.keys() & phase.expects.keys():
        expected = _shapes(phase.expects[name](received))
        _require(_shapes(received[name]).items() <= expected.items())
    if not any(spec.other_head for spec in specs_of(settings.method)):
        _require(_shapes(received.get("classifier", {})).items() <= model.items())
    if settings.privacy.epsilon:  # or some images' verdicts could fail, and not others
        arrays = (array for record in received.values() for array in record.values())
        _require(all(np.isfinite(array).all() for array in arrays))


def _model_shapes(request: TrainRequest) -> Shapes:
    backbone, features = _backbone_shapes(request.architecture)
    head = empty_head(head_shapes(request.settings, features))
    classes = len(request.classes)
    return backbone | {key: (classes, *rows.shape[1:]) for key, rows in head.items()}


@cache
def _backbone_shapes(architecture: Architecture) -> tuple[Shapes, int]:
    shapes = learning.models.weight_shapes(architecture)
    return {k: s for k, s in shapes.items() if k not in HEAD}, shapes["head.weight"][1]


def _shapes(record: Arrays) -> Shapes:
    return {key: array.shape for key, array in record.items()}


def _require(condition: bool) -> None:
    if not condition:
        raise SiteError(Problem.RECORDS)
