"""Let a site into a trial of `fedrnc compare`, and clear up after it."""

from fedrnc.protocol.messages import Problem, SiteError, failing_as
from fedrnc.site.client.node import Node
from fedrnc.site.control.budget import Account
from fedrnc.site.store.trials import DAYS, erase_comparisons, erase_states


def admit(node: Node) -> None:
    """Refuse a trial that has no images to pair, or would void a privacy budget."""
    if not node.comparison:
        return
    if not node.source.own:
        raise SiteError(Problem.UNSUITED)
    with failing_as(Problem.STATE_DAMAGED):
        account = Account.load(node.folders.shared)
    if account.releases and not account.unbounded:
        raise SiteError(Problem.BUDGET_AT_STAKE)


def make_room(node: Node) -> None:
    """As a site joins any run, erase what interrupted or old comparisons have left."""
    erase_comparisons(node.folders.shared, unused_for=DAYS)
    if node.comparison:
        erase_states(node.comparison, but=node.folders.run)


def end(node: Node) -> None:
    """Erase all of a finished trial but its answers."""
    if node.comparison:
        erase_states(node.comparison)
