"""What may change about a run once it has begun: some settings, and its sites."""

from collections.abc import Collection
from pathlib import Path

from fedrnc import storage
from fedrnc.base.errors import UserError
from fedrnc.base.names import no_such_site
from fedrnc.data_prep.own.survey import site_folders
from fedrnc.protocol.events import warn
from fedrnc.runs.checkpoint import CHECKPOINT, stored_state
from fedrnc.runs.next_action import Action, next_action
from fedrnc.runs.state import RunState
from fedrnc.settings.sections import Federation
from fedrnc.settings.values import PLUGIN, Values, values_of
from fedrnc.site.store.plan import Plan
from fedrnc.storage.migrations.sweep import idle_keys
from fedrnc.strategies.catalogue import built_in, specs_of
from fedrnc.strategies.checks import build_settings, defaults

NOTHING_TO_LEARN = "nothing has changed at any site, so there is nothing to learn"
MAY_MOVE = ("data.sites", "data.test", "data.clean")
MAY_CHANGE = {
    "device",
    "threads",
    "classes.drop",
    "classes.rename",
    "data.downloads",
    "data.file-column",
    "data.label-column",
    "federation.batch",
    "federation.deadline",
    "federation.forget",
    "federation.max-share",
    "federation.patience",
    "federation.quorum",
    "federation.without",
    "simulation.workers",
    "simulation.gpu-share",
}


def stored_values(folder: Path) -> Values:
    """The settings of the run in a folder, with the defaults of any added since."""
    state = stored_state(folder)
    values = values_of(state.settings) if state else {}
    for key in values:
        if key not in defaults() and not key.startswith(PLUGIN):
            raise storage.too_new(folder / CHECKPOINT, f"the setting {key}")
    return values and values_of(build_settings(values))


def is_idle(state: RunState, stored: Values, folder: Path) -> bool:
    """Whether a simulation has finished, and no setting or site has changed."""
    settings = state.settings
    done = state.task and next_action(state, state.members) is Action.DONE
    if not done or stored != values_of(settings):
        return False
    if not settings.data.sites:
        return True
    names = site_folders(settings.data.sites, settings.federation.forgotten)
    plans = {name: Plan.load(folder / "sites" / name).outline for name in names}
    now = {name: (one.revision, one.tasks) for name, one in plans.items()}
    return now == {n: (m.revision, m.tasks) for n, m in state.members.items()}


def counts_clients(method: str) -> bool:
    """Whether the number of the method's rounds depends on `clients`."""
    return any(spec.counts_clients for spec in specs_of(method))


def refuse_changes(stored: Values, asked: Values, simulated: bool) -> None:
    """Name the first setting that a resumed run cannot take."""
    free = MAY_CHANGE | {key for key in MAY_MOVE if stored[key] and asked[key]}
    idle = built_in().keys() - {spec.name for spec in specs_of(stored["method"])}
    free |= idle_keys(stored, idle)
    if asked["data.test"] and (stored["data.sites"] or not simulated):
        free.add("data.test")
    free.add("privacy.secure-sum")  # see `follow_secure_sum`
    if stored["privacy.epsilon"] and asked["privacy.epsilon"]:
        free.add("privacy.epsilon")
    if (stored["data.sites"] or not simulated) and not counts_clients(stored["method"]):
        free.add("clients")
    for key in stored | asked:
        if key not in free and asked.get(key) != stored.get(key):
            raise UserError(
                f"{key}: the run began with {stored.get(key)!r} and cannot resume with "
                f"{asked.get(key)!r}; keep that value, or start a new run"
            )


def check_without(state: RunState, stored: Values, sites: Collection[str]) -> None:
    """Refuse a new name in `federation.without` that is no site's, or all `sites`."""
    removed, known = state.settings.federation.removed, {*state.members, *sites}
    before = Federation(without=stored.get("federation.without", "")).removed
    for name in sorted(removed - before - known):
        text = f"federation.without: {no_such_site(name, known)}"
        if state.simulated or stored:
            raise UserError(text)
        warn(text)  # a new deployment does not know the sites that are not connected
    if sites and {*sites} <= removed:
        raise UserError("federation.without: it names every site; keep at least one")
