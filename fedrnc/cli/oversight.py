"""The part of `fedrnc status` on a site's log, classes, approved code and budget."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fedrnc.base.names import abridged
from fedrnc.deploy.approvals import Approvals
from fedrnc.site.control import audit, budget, classes


def status(state: Path) -> dict[str, Any]:
    """Report a site's log, classes, approved code and budget, those that it has."""
    found: dict[str, Any] = {}
    if (state / audit.LOG).exists():
        found["log"] = audit.summary(state)
    if (state / classes.CLASSES).exists():
        names = classes.ClassList.load(state)
        advice = classes.advice(state, names.waiting) if names.waiting else None
        found["classes"] = names.model_dump() | {"advice": advice}
    if approved := Approvals(state).all():
        found["approved"] = [
            a.model_dump(mode="json", exclude={"format"}) for a in approved
        ]
    if (spent := budget.spent(state)) is not None:
        unbounded = budget.Account.load(state).unbounded
        epsilon = None if unbounded else spent.epsilon
        found["budget"] = {"epsilon": epsilon, "delta": spent.delta}
        found["budget"] |= {"unbounded": unbounded} if unbounded else {}
    return found


def lines(status: dict[str, Any]) -> Iterator[str]:
    if log := status.get("log"):
        yield from _log(log)
    if names := status.get("classes"):
        yield f"Confirmed class names: {abridged(names['confirmed']) or 'none'}."
        yield from filter(None, [names["advice"]])
    for approval in status.get("approved", []):
        yield (
            f"Approved on {approval['time'][:10]}: {approval['digest']} "
            f"({abridged(approval['modules']) or approval['entry']})."
        )
    if (spent := status.get("budget")) and "unbounded" in spent:
        yield (
            "Privacy budget spent: no epsilon holds, since the site also replied "
            f"without a budget in {abridged(spent['unbounded'])}."
        )
    elif spent:
        yield (
            f"Privacy budget spent: epsilon {spent['epsilon']:.3g} "
            f"at delta {spent['delta']:.3g}."
        )


def _log(log: dict[str, Any]) -> Iterator[str]:
    span = f", from {log['first']} to {log['last']}" if log["first"] else ""
    yield (
        f"Log: {log['messages']:,} message(s) in ({log['bytes_in']:,} bytes) and "
        f"{log['replies']:,} out ({log['bytes_out']:,} bytes){span}."
    )
    yield "  `fedrnc audit` says in plain words what has left, and what is stored."
    for reason, count in log["errors"].most_common():
        yield f"  Refused or failed {count:,} time(s): {reason}"
    if log["unreadable"]:
        yield f"  {log['unreadable']:,} line(s) are damaged, or from a newer FedRNC."
