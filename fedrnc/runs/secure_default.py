"""When a run has secure sums unasked, and when a resume may turn them on or off."""

from fedrnc.base.errors import UserError
from fedrnc.pki.identity import registered_names
from fedrnc.runs.checkpoint import Checkpoint
from fedrnc.settings.sections import Settings
from fedrnc.strategies.checks import against_secure_sums


def with_secure_default(settings: Settings, simulated: bool) -> Settings:
    """Turn an unset `privacy.secure-sum` on, in a deployment or under a budget.

    Where that is impossible it stays unset, so that a resume decides again.
    """
    privacy, rules = settings.privacy, settings.federation
    if privacy.secure_sum is not None or (simulated and not privacy.epsilon):
        return settings
    if simulated:
        sites = (settings.clients or 0) - len(rules.removed)
    else:  # only the register has the certificates by which sites know each other
        sites = len(registered_names() - rules.removed - rules.forgotten)
    if sites < 2 or against_secure_sums(settings):
        return settings
    return _with(settings, secure_sum=True)


def follow_secure_sum(checkpoint: Checkpoint, before: Settings, asked: bool) -> None:
    """Follow a resume's change of the setting, which was `asked` for or is the default.

    A fit under a budget cannot change, since its open round would be paid for twice.
    """
    state, was = checkpoint.state, before.privacy.secure_sum
    if bool(state.settings.privacy.secure_sum) == bool(was):
        return
    if before.privacy.epsilon and state.position.in_task and not state.position.stale:
        if asked:
            raise UserError(
                "privacy.secure-sum: a fit that has spent of the budget must end as it "
                "began; resume without this change, and make it for the next fit"
            )
        state.configure(_with(state.settings, secure_sum=was))
    elif was:
        checkpoint.drop_pending_sum()
        state.history.drop_pooled()


def _with(settings: Settings, *, secure_sum: bool | None) -> Settings:
    privacy = settings.privacy.model_copy(update={"secure_sum": secure_sum})
    return settings.model_copy(update={"privacy": privacy})
