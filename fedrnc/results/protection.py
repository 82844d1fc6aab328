"""Say which protection of the sites' data is in force in a run."""

from collections.abc import Iterator

from fedrnc.protocol.events import Note
from fedrnc.runs.state import RunState
from fedrnc.strategies.catalogue import generated_by, specs_of
from fedrnc.strategies.plugin_checks import unread_keys


def opening_notes(state: RunState) -> Iterator[Note]:
    """Yield what a run says first, on each start and each resume."""
    settings = state.settings
    for what in generated_by(settings.method):
        yield Note(kind="warning", text=f"{settings.method} sends {what}")
    yield Note(kind="notice", text=f"Protection: {protection_of(state)}.")
    for key in unread_keys(settings):
        text = f"{key} is set, but no method of this run reads it"
        yield Note(kind="warning", text=text)


def protection_of(state: RunState) -> str:
    """Return the statement that a run prints, and that its result and report hold."""
    privacy = state.settings.privacy
    if not privacy.secure_sum:
        parts = ["no secure sums, so the server sees each site's replies"]
    elif state.history.unmasked:
        parts = [
            "secure sums, but the server saw each site's replies in earlier rounds"
        ]
    else:
        parts = ["secure sums, so the server sees only totals"]
    if privacy.epsilon:
        parts.append(
            f"a privacy budget of ε = {privacy.epsilon:g} at δ = {privacy.delta:g}"
        )
    elif privacy.blur and any(spec.blurs for spec in specs_of(state.settings.method)):
        parts.append("blurred sums but no privacy budget, so no guarantee")
        if state.settings.model.adapt:
            parts.append("no blur on the adapter's changes")
    else:
        parts.append("no privacy budget")
    if state.simulated:
        parts.append("simulated, so one user holds all sites' data")
    return "; ".join(parts)
