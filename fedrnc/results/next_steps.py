"""What waits in the sites' reviews after a run, and what its operator can do next."""

import shlex
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from fedrnc.results.result import Result

WAITING = {  # the counts of `doubts` that wait for a person, in the review's words
    "changed": "suspect",
    "set_aside": "of no known class",
    "unnamed": "in candidates for a class that nobody has named",
    "look": "worth a look",
    "spot_checks": "only for a spot check",
    "unlabelled": "unlabelled",
}


class Step(NamedTuple):
    """Something to do, in the imperative, and the command that does it."""

    text: str
    command: str


def is_own_data(result: Result) -> bool:
    return "noise" not in result["config"]


def all_doubts(result: Result) -> Counter[str]:
    """Add up the sites' counts of where their labels stand."""
    return sum(map(Counter, result["doubts"].values()), Counter[str]())


def waiting(counts: Mapping[str, int]) -> int:
    """Count the images that a review shows as waiting for a decision."""
    return sum(counts.get(key, 0) for key in WAITING)


def waiting_by_kind(counts: Mapping[str, int]) -> str:
    """Word them, as in `12 suspect, 146 worth a look`."""
    return ", ".join(f"{counts[k]:,} {WAITING[k]}" for k in WAITING if counts.get(k))


def next_steps(result: Result, folder: Path) -> list[Step]:
    """List the steps after a run on own data, the most pressing first."""
    if not is_own_data(result):
        return []
    run, steps = shlex.quote(str(folder)), []
    if (model := result.get("model")) and not model["current"]:
        text = f"Compare model {model['number']} with the one in use, and choose"
        steps.append(Step(text, f"fedrnc models {run}"))
    if waiting(all_doubts(result)) or not result["doubts"]:
        steps += _review_and_resume(result, folder)
    test = Step("Test the model on images from elsewhere", f"fedrnc evaluate {run} DIR")
    use = Step("Use it on new images", f"fedrnc predict {run} DIR")
    return [*steps, use] if result["config"]["data"]["test"] else [*steps, test, use]


def _review_and_resume(result: Result, folder: Path) -> list[Step]:
    resume = f"fedrnc run --resume --out {shlex.quote(str(folder))}"
    if result["config"]["data"]["sites"]:
        names = sorted(path.name for path in folder.glob("sites/*")) or ["NAME"]
        most = max(names, key=lambda name: waiting(result["doubts"].get(name, {})))
        state = shlex.quote(str(folder / "sites" / most))
        review = Step("Review each site's labels", f"fedrnc review {state} --serve")
    else:
        review = Step("Have each site review its labels", "fedrnc review STATE --serve")
        resume += " --superlink federation"
    text = "Learn from the decisions"
    if spent := result.get("privacy"):
        text += ", which costs privacy once more"
        if spent["epsilon"] > 0.99 * result["config"]["privacy"]["epsilon"]:
            resume += " --set privacy.epsilon=HIGHER"
    return [review, Step(text, resume)]
