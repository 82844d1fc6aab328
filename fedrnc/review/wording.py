"""Why an image is in the review, in a few words."""

import math

from fedrnc.review.verdicts import Status, Verdict

NOTABLE = 0.1  # a lower score is not the reason, and would seem to deny the doubt


def reason(verdict: Verdict, chance: bool) -> str:
    """Say what the model holds of a label. With `chance`, scores are probabilities."""
    status, score = verdict.status, verdict.score
    if status == Status.UNLABELLED:
        if not verdict.suggested or math.isnan(score):
            return "no proposal"
        return f"{_percent(1 - score)} likely" if chance else "proposed"
    if status == Status.LOOK and score < NOTABLE:
        return f"probably right, but it resembles {verdict.suggested}"
    named = status not in (Status.SUSPECT, Status.LOOK)
    if not score >= (0.5 if named else NOTABLE):
        return str(status)
    doubt = f"{_percent(score)} likely wrong" if chance else f"score {score:.2f}"
    return f"{status}, {doubt}" if named else doubt


def _percent(share: float) -> str:
    return "over 99%" if share > 0.99 else f"{max(share, 0.01):.0%}"
