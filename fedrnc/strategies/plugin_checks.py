"""Mistakes in a plug-in or its settings that would otherwise pass without a word."""

import ast
import difflib
import inspect
from collections.abc import Iterator
from contextlib import suppress

from fedrnc.base.errors import UserError
from fedrnc.settings.architecture import Architecture
from fedrnc.settings.sections import Settings
from fedrnc.settings.values import PLUGIN, no_such_setting, spelled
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
    """The `plugin.*` keys that no method of this run is seen to read."""
    known = _read_keys(settings)
    return [] if known is None else [k for k in _given_keys(settings) if k not in known]


def check_plugin_keys(settings: Settings) -> None:
    """Refuse an unread key, unless it may be meant for another plug-in without a spec.

    One file may serve several of those, so for them only a near miss is an error.
    """
    plugins = [kind for kind in classes_of(settings.method) if not is_ours(kind)]
    typed = plugins and not any(is_ours(spec_owner(kind)) for kind in plugins)
    known = sorted(_read_keys(settings) or ())
    names = [key.removeprefix(PLUGIN) for key in known]
    for key in unread_keys(settings):
        close = difflib.get_close_matches(key.removeprefix(PLUGIN), names, cutoff=0.85)
        if typed or any(PLUGIN + name not in _given_keys(settings) for name in close):
            raise no_such_setting(key, known or ["those in its spec's `options`"])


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


def _given_keys(settings: Settings) -> list[str]:
    return [PLUGIN + key for key in settings.plugin]


def _read_keys(settings: Settings) -> set[str] | None:
    """Those in specs and in calls of `option`; None if the source does not tell."""
    names: set[str] = set()
    for kind in classes_of(settings.method):
        if not is_ours(owner := spec_owner(kind)):
            names |= {f.alias or "" for f in owner.spec.options.model_fields.values()}
        for node in _nodes(kind):
            match node:
                case ast.Call(ast.Attribute(attr="option"), [ast.Constant(name), *_]):
                    names.add(str(name))
                case (
                    ast.Call(ast.Attribute(attr="option"))
                    | ast.Attribute(attr="plugin")
                ) if is_ours(owner):
                    return None
    return {PLUGIN + spelled(name) for name in names}


def _nodes(kind: type[Method]) -> Iterator[ast.AST]:
    """The syntax of the files that a plug-in's class and its own bases are in."""
    for module in {inspect.getmodule(base) for base in _own_bases(kind)}:
        with suppress(OSError, TypeError):  # it has no source
            yield from ast.walk(ast.parse(inspect.getsource(module)))  # type: ignore[arg-type]


def _own_bases(kind: type[Method]) -> list[type]:
    theirs = (base for base in kind.__mro__ if not is_ours(base))
    return [base for base in theirs if base.__module__ not in ("abc", "builtins")]


def _defines(kind: type[Method], hook: str) -> bool:
    return any(hook in vars(base) for base in _own_bases(kind))


def _calls(kind: type[Method], hook: str) -> bool:
    """Whether the class or a base mentions `self.HOOK`, or has no source to tell."""
    names = {base.__name__ for base in _own_bases(kind)}
    found = [n for n in _nodes(kind) if isinstance(n, ast.ClassDef) and n.name in names]
    return not found or any(f"self.{hook}" in ast.unparse(node) for node in found)


def _asks_for_training(denoiser: Denoiser) -> bool:
    """Its learner's phases are noted while it lists its own."""
    training, asked = denoiser.learner.training, []

    def noting(name: str, rounds: int) -> Phase:
        asked.append(name)
        return training(name, rounds)

    denoiser.learner.training = noting  # type: ignore[method-assign]
    phases = denoiser.denoising()
    return bool(asked) or any(p.step == denoiser.learner.train for p in phases)
