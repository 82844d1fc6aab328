"""Mistakes in a plug-in or its settings that would otherwise pass without a word."""

from inspect import getsource

from fedrnc.base.errors import UserError
from fedrnc.settings.architecture import Architecture
from fedrnc.settings.sections import Settings
from fedrnc.settings.values import PLUGIN, no_such_setting
from fedrnc.strategies.catalogue import build_method, classes_of
from fedrnc.strategies.interface.method import (
    Denoiser,
    Method,
    is_ours,
    spec_owner,
)
from fedrnc.strategies.interface.phase import Phase

LEARNERS_HOOKS = ("train", "loss", "before", "after")


def unread_keys(settings: Settings) -> list[str]:
    """List the `plugin.*` keys that no method of this run declares."""
    declared = _declared_keys(settings)
    return [PLUGIN + key for key in settings.plugin if PLUGIN + key not in declared]


def check_plugin_keys(settings: Settings) -> None:
    """Refuse an unread key, if the plug-in declares any. A sweep may set another's."""
    if known := _declared_keys(settings):
        for key in unread_keys(settings):
            raise no_such_setting(key, known)


def check_hooks(settings: Settings, architecture: Architecture) -> None:
    """Refuse a plug-in that defines something which this combination never calls."""
    method = build_method(settings, architecture)
    if not isinstance(method, Denoiser):
        return
    denoiser, learner = type(method), type(method.learner)
    for hook in LEARNERS_HOOKS:
        if _defines(denoiser, hook) and not _calls(denoiser, hook):
            raise UserError(
                f"method: {denoiser.__name__} is a denoiser, so its `{hook}` is never "
                "called; put that in a Learner, and use LEARNER+DENOISER"
            )
    if _defines(learner, "phases"):
        raise UserError(
            f"method: a denoiser would replace the `phases` of {learner.__name__}; "
            "define `before`, `train` and `after` instead, or use it alone"
        )
    for hook in ("train", "loss"):
        if _defines(learner, hook) and not _asks_for_training(method):
            raise UserError(
                f"method: the `{hook}` of {learner.__name__} is never called, since "
                f"{denoiser.__name__} has no phase from `self.learner.training`"
            )


def _declared_keys(settings: Settings) -> list[str]:
    kinds = (k for k in classes_of(settings.method) if not is_ours(spec_owner(k)))
    fields = (f for kind in kinds for f in kind.spec.options.model_fields.values())
    return sorted({f"{PLUGIN}{field.alias}" for field in fields})


def _own_bases(kind: type[Method]) -> list[type]:
    theirs = (base for base in kind.__mro__ if not is_ours(base))
    return [base for base in theirs if base.__module__ not in ("abc", "builtins")]


def _defines(kind: type[Method], hook: str) -> bool:
    return any(hook in vars(base) for base in _own_bases(kind))


def _calls(kind: type[Method], hook: str) -> bool:
    """Whether the class or a base mentions `self.HOOK`, or has no source to tell."""
    try:
        return any(f"self.{hook}" in getsource(base) for base in _own_bases(kind))
    except OSError:
        return True


def _asks_for_training(denoiser: Denoiser) -> bool:
    """Whether a denoiser's phases include its learner's training.

    Its learner's phases are noted while it lists its own.
    """
    training, asked = denoiser.learner.training, []

    def noting(name: str, rounds: int) -> Phase:
        asked.append(name)
        return training(name, rounds)

    denoiser.learner.training = noting  # type: ignore[method-assign]
    phases = denoiser.denoising()
    return bool(asked) or any(p.step == denoiser.learner.train for p in phases)
