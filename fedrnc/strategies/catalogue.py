"""The methods by name, found by their specs. Looking one up does not import PyTorch."""

import pkgutil
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from importlib import import_module

from fedrnc import learning
from fedrnc.base.errors import UserError
from fedrnc.base.seeding import generator
from fedrnc.maths import Arrays
from fedrnc.maths.head import Shapes, empty_head, with_head
from fedrnc.settings.architecture import Architecture
from fedrnc.settings.sections import Settings
from fedrnc.strategies import continual, fedrnc, one_task
from fedrnc.strategies.continual.replay import Replay
from fedrnc.strategies.interface.method import (
    Denoiser,
    Learner,
    Method,
    is_ours,
    options_of,
    spec_owner,
)
from fedrnc.strategies.interface.phase import CLOSING, PAIRING, Phase
from fedrnc.strategies.interface.spec import Spec


@cache
def built_in() -> dict[str, type[Method]]:
    """Every class with a spec of its own, in the three folders of methods."""
    found: dict[str, type[Method]] = {}
    for package in (fedrnc, continual, one_task):
        kinds = {}
        for file in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            for kind in vars(import_module(file.name)).values():
                home = kind.__module__ if isinstance(kind, type) else ""
                if f"{home}.".startswith(f"{file.name}.") and "spec" in vars(kind):
                    kinds[kind.spec.name] = kind
        found |= sorted(kinds.items())
    return found


def parts_of(method: str) -> list[str]:
    """Split `method` into our names, in lower case, and import paths as they are."""
    parts = (part.strip() for part in method.split("+"))
    return [part if is_plugin(part) else part.lower() for part in parts]


def is_plugin(part: str) -> bool:
    """Whether a part of `method` is an import path."""
    return ":" in part


def classes_of(method: str) -> list[type[Method]]:
    """Find the learner's class, and then the denoiser's if there is one.

    A denoiser that is named alone goes with replay.
    """
    parts = parts_of(method)
    match [_plugin(p) if is_plugin(p) else built_in().get(p) for p in parts]:
        case [type() as only]:
            return [Replay, only] if issubclass(only, Denoiser) else [only]
        case [type() as first, type() as second] if issubclass(
            second, Denoiser
        ) and not issubclass(first, Denoiser):
            if not _takes_denoiser(first):
                raise UserError(
                    f"method: {parts[0]} cannot be combined with a denoiser; use "
                    "either alone"
                )
            return [first, second]
    raise UserError(
        f"method: {method!r} is unknown; use one of {', '.join(built_in())}, "
        "LEARNER+DENOISER, or MODULE:CLASS for your own"
    )


def specs_of(method: str) -> list[Spec]:
    """The learner's spec, and the denoiser's."""
    return [kind.spec for kind in classes_of(method)]


def inherited_specs(method: str) -> list[Spec]:
    """List the method's specs, and those of base classes, whose code it may run."""
    bases = (base for kind in classes_of(method) for base in kind.__mro__)
    return [vars(base)["spec"] for base in bases if "spec" in vars(base)]


def refits(method: str) -> bool:
    """Whether the method's model is a function of what the sites hold now."""
    return any(spec.refits for spec in specs_of(method))


def sees_the_truth(method: str) -> bool:
    """Whether the method's sites read true labels, which no plug-in's may."""
    kind = built_in().get(method.strip().lower())
    return bool(kind and kind.spec.true_labels)


def generated_by(method: str) -> list[str]:
    """The generated images and generators that the method sends, in words."""
    return [spec.generates for spec in specs_of(method) if spec.generates]


def first_weights(settings: Settings, architecture: Architecture) -> Arrays:
    """A new run's model, under the learner's kind of head, which has no class yet."""
    weights = learning.models.initial_weights(architecture, settings.seed)
    shapes = head_shapes(settings, features=weights["head.weight"].shape[1])
    return with_head(weights, empty_head(shapes))


def head_shapes(settings: Settings, features: int) -> Shapes:
    """Return the shape of a class's row in each array of the learner's head."""
    kind = classes_of(settings.method)[0]
    return kind.spec.head(options_of(kind, settings), features)


def build_method(settings: Settings, architecture: Architecture) -> Method:
    """Build the learner, inside its denoiser if it has one."""
    learner, *denoiser = classes_of(settings.method)
    with seeded_for(settings, "method"):
        method = learner(settings, architecture)
        for kind in denoiser:
            assert issubclass(kind, Denoiser) and isinstance(method, Learner)
            method = kind(method)
    return method


def phases_of(method: Method) -> list[Phase]:
    """All phases of a task, the same at the server and at every site."""
    with seeded_for(method.settings, "phases"):
        return [*method.phases(), PAIRING if method.settings.trial.of else CLOSING]


def seeded_for(settings: Settings, *purpose: str | int) -> AbstractContextManager[None]:
    """Seed the global generators around a plug-in's code. Ours draws from none."""
    if not settings.has_plugin:
        return nullcontext()
    return learning.seeding.seeded_alone(generator(settings.seed, *purpose))


def _takes_denoiser(kind: type[Method]) -> bool:
    """Whether a learner takes a denoiser.

    A plug-in does, unless its own spec says otherwise.
    """
    owner = spec_owner(kind)
    return owner.spec.takes_denoiser or is_ours(owner) != is_ours(kind)


def _plugin(path: str) -> type[Method]:
    try:
        kind = pkgutil.resolve_name(path)
    except Exception as error:
        raise UserError(
            f"method: {path} cannot be imported ({type(error).__name__}: {error}); "
            "write MODULE:CLASS, with MODULE.py in this folder or beside the settings"
        ) from error
    if not isinstance(kind, type) or not issubclass(kind, Learner | Denoiser):
        raise UserError(f"method: {path} is not a subclass of Learner or Denoiser")
    if not isinstance(kind.spec, Spec):
        raise UserError(f"method: the `spec` of {path} is not a Spec; rename it")
    if lacking := sorted(kind.__abstractmethods__):
        raise UserError(f"method: {path} must define {' and '.join(lacking)}")
    return kind
