"""From values to settings that the methods' specs have checked."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from fedrnc.base.errors import UserError
from fedrnc.settings.architecture import Architecture
from fedrnc.settings.naming import Naming
from fedrnc.settings.sections import Settings
from fedrnc.settings.values import (
    PLUGIN,
    Values,
    naming_the_key,
    nested,
    no_such_setting,
    spelled,
    values_of,
)
from fedrnc.strategies.catalogue import (
    build_method,
    built_in,
    classes_of,
    inherited_specs,
    phases_of,
    refits,
    sees_the_truth,
    specs_of,
)
from fedrnc.strategies.interface.method import (
    is_ours,
    options_of,
    section_of,
)
from fedrnc.strategies.interface.phase import PAIRING, Phase


@cache
def defaults() -> Values:
    """Every key but a plug-in's, with its default."""
    return values_of(_with_sections({}))


def check_keys(values: Values) -> None:
    """Refuse a key that neither the run nor any method has."""
    for key in values:
        if key not in defaults() and not key.startswith(PLUGIN):
            raise no_such_setting(key, [*defaults()])


def build_settings(values: Values) -> Settings:
    """Check the values, or say in one line what is wrong with the first bad one.

    All methods' defaults are filled in, so that stored settings tell the whole story.
    """
    check_keys(values)
    settings = _with_sections(nested(values))
    Naming(settings)  # it refuses rules that contradict each other
    plugin = settings.plugin | _declared_by_plugins(settings)
    for key, value in plugin.items():
        if isinstance(value, dict):
            raise UserError(f"{PLUGIN}{key}: a setting cannot be a table; use several")
    return settings.model_copy(update={"plugin": plugin})


def _declared_by_plugins(settings: Settings) -> Values:
    declared: Values = {}
    for kind in classes_of(settings.method) if settings.has_plugin else ():
        if section_of(kind) != "plugin":
            continue
        with naming_the_key("plugin"):
            options = options_of(kind, settings).model_dump(mode="json")
        for key, value in options.items():
            if key != spelled(key):
                raise UserError(f"{PLUGIN}{key}: give it the alias {spelled(key)!r}")
            if declared.setdefault(key, value) != value:
                raise UserError(
                    f"{PLUGIN}{key}: the learner and the denoiser have other defaults "
                    "for it; set it, or rename one"
                )
    return declared


def _with_sections(tables: dict[str, Any]) -> Settings:
    sections = {}
    for name, kind in built_in().items():
        if kind.spec.options.model_fields:
            with naming_the_key(name):
                options = kind.spec.options.model_validate(tables.get(name, {}))
            sections[name] = options.model_dump(mode="json")
    with naming_the_key():
        return Settings.model_validate(tables | sections)


def check_method(settings: Settings, *, own_data: bool) -> None:
    """Refuse a method that does not exist, or that does not suit the data."""
    for kind in classes_of(settings.method):
        spec = kind.spec
        if spec.frozen_only and not settings.model.fixed:
            raise UserError(
                f"model.name: {settings.method} needs a frozen pretrained backbone; "
                "set model.name=facebook/dinov2-small, or use the preset photos"
            )
        if spec.from_scratch and settings.model.pretrained:
            raise UserError(
                f"model.name: {settings.method} works on the layers of a built-in "
                "network, and cannot use a pretrained backbone; set model.name=cnn"
            )
        if objection := spec.check(options_of(kind, settings), settings, own_data):
            raise UserError(objection)
    if settings.model.adapt and not any(s.adapts for s in specs_of(settings.method)):
        raise UserError(
            f"model.adapt: {settings.method} trains no adapter; set it to 0, or use "
            "the preset photos-adapted"
        )
    if own_data and sees_the_truth(settings.method):
        raise UserError(
            "method: only a benchmark has the true labels that it needs; use another"
        )
    check_tasks(settings, settings.tasks or 1)
    if settings.trial.of:
        _check_trial(settings)
    _check_privacy(settings)


def _check_trial(settings: Settings) -> None:
    if settings.privacy.epsilon:
        raise UserError(
            "privacy.epsilon: a comparison sends exact counts of right answers, which "
            "no budget covers; compare on public images like yours, or in a simulation "
            "of one site's own"
        )
    if not refits(settings.method):
        raise UserError(
            f"method: {settings.method} has no out-of-sample answer for most images, "
            "so it cannot be compared in this way; use the preset photos"
        )


def _check_privacy(settings: Settings) -> None:
    privacy, method = settings.privacy, settings.method
    kinds = classes_of(method)
    if privacy.epsilon and not all(is_ours(k) and k.spec.clips for k in kinds):
        raise UserError(
            f"privacy.epsilon: {method} does not bound what one image adds; use the "
            "method fedrnc-sums"
        )
    if privacy.secure_sum and (objection := against_secure_sums(settings)):
        raise UserError(f"privacy.secure-sum: {objection}")


def against_secure_sums(settings: Settings) -> str | None:
    """Say why a run with these settings cannot have secure sums, if it cannot."""
    method = settings.method
    counted = settings.model_copy(update={"clients": settings.clients or 2})
    for phase in phases_of(build_method(counted, Architecture.of(settings))):
        if phase.addressed:  # sites make sure that all were asked the same
            return (
                f"{method} sends each site records of its own in its phase "
                f"{phase.name!r}; use one that treats all alike"
            )
        if phase.ragged or {*phase.sends} != {*phase.sums}:
            return (
                f"{method} needs single sites' records in its phase {phase.name!r}; "
                "use one that only adds up, such as fedrnc-plus"
            )
    if 1 in (settings.clients, settings.federation.per_round):
        return "a round needs at least two sites; for one, set it to false"
    return None


def check_benchmark(settings: Settings, *, own_data: bool) -> None:
    """Refuse what only own data can follow, once the run is known to have none."""
    if not own_data and (settings.classes.rename or settings.classes.drop):
        raise UserError(
            "classes: only the sites' own classes can be renamed or dropped, and this "
            "is a benchmark; leave those settings out"
        )


def check_tasks(settings: Settings, tasks: int) -> None:
    """Refuse several tasks to a method that is for one."""
    if tasks > 1 and any(spec.one_task for spec in specs_of(settings.method)):
        raise UserError(
            f"method: {settings.method} is for one task with fixed classes, and has no "
            "meaning over several; start a run with tasks=1, or use fedrnc-plus"
        )


def check_phases(method: str, phases: Sequence[Phase]) -> None:
    """Refuse phases that share a name, or that send what no spec declares."""
    names = [phase.name for phase in phases]
    if len({*names}) < len(names):
        raise UserError("method: two of its phases have one name; rename one")
    declared = {"weights"}.union(*(spec.sends for spec in inherited_specs(method)))
    for phase in phases:
        if phase is not PAIRING and (extra := sorted({*phase.sends} - declared)):
            raise UserError(
                f"method: its phase {phase.name} sends {extra[0]!r}; declare that in "
                "its spec's `sends`"
            )
