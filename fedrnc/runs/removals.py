"""A deployed run goes on without a site that the federation's authority has removed."""

from fedrnc.base.names import abridged, joined_sites, natural
from fedrnc.pki.identity import registered_names
from fedrnc.protocol.events import warn
from fedrnc.runs.state import RunState


def follow_removals(state: RunState, named: bool) -> None:
    """Add removed members to `federation.without`, and take out those that are back.

    `named` tells that this resume sets it, so that all of its names are the user's.
    """
    if state.simulated or not (admitted := registered_names()):
        return
    settings, before = state.settings, {*state.sites.revoked}
    asked = settings.federation.removed - (set() if named else before)
    revoked = state.members.keys() - admitted - asked - settings.federation.forgotten
    state.sites.mark_revoked(revoked)
    if (without := asked | revoked) != settings.federation.removed:
        text = joined_sites(sorted(without, key=natural))
        rules = settings.federation.model_copy(update={"without": text})
        state.configure(settings.model_copy(update={"federation": rules}))


def warn_of_removals(before: RunState | None, now: RunState) -> None:
    """Name the sites that this resume is the first to go on without."""
    known = before.sites.revoked if before else ()
    if new := sorted({*now.sites.revoked} - {*known}, key=natural):
        warn(f"the run goes on without {abridged(new)}, whose key was removed")
