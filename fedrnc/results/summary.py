"""A result in a few sentences, for the terminal and the report."""

from pathlib import Path

from fedrnc.base.names import abridged
from fedrnc.results.next_steps import all_doubts, next_steps, waiting, waiting_by_kind
from fedrnc.results.result import Result


def percent(value: float | None) -> str:
    """Format a value that is already in percent, or `n/a` for None."""
    return "n/a" if value is None else f"{value:.1f}%"


def drift(forgetting: float) -> str:
    """Forgetting in words, since a negative amount of it is a gain."""
    way = "below" if forgetting >= 0 else "above"
    return f"{abs(forgetting):.1f} points {way} their earlier best"


def fall_story(result: Result) -> str | None:
    """The class that has lost most, which a mean can hide."""
    falls = result["class_forgetting"]
    worst = max(falls, key=falls.get, default=None)
    if worst is None or falls[worst] < 0.05:
        return None
    return f"{worst!r} fell most, by {falls[worst]:.1f} points"


def uncounted(result: Result) -> str:
    """A clause on the sites whose reviews are not in the counts, if there are any."""
    absent = (result["breakdown"] or {}).get("absent")
    return f", not counting {abridged(absent)}" if absent else ""


def review_story(result: Result) -> str | None:
    """How many images the sites' reviews show as waiting, if the sites have told."""
    if not result["doubts"]:
        return None
    reviews = f"the sites' reviews{uncounted(result)}"
    if not (count := waiting(counts := all_doubts(result))):
        return f"No image waits in {reviews}."
    return f"{count:,} image(s) wait in {reviews}: {waiting_by_kind(counts)}."


def label_story(result: Result) -> str | None:
    """What became of the wrong labels, where the truth is known."""
    if "labels" not in result:
        return None
    labels = result["labels"]
    if result["noise_rate"] and not labels["wrong"]:
        rate = percent(result["noise_rate"])
        return f"{rate} of the given labels were wrong; the true ones were used."
    story = f"{labels['wrong']:,} of {labels['seen']:,} given labels were wrong"
    if labels["trusted"] == labels["seen"] and not labels["changed"]:
        return f"{story}; all were used as given."
    return (
        f"{story}; {labels['caught']:,} of those were set aside or changed, "
        f"{labels['mended']:,} of them to the right label "
        f"({labels['changed']:,} labels changed in all)."
    )


def basis_story(result: Result) -> str | None:
    """What an accuracy that the sites estimated rests on, and what would narrow it."""
    if result["accuracy"] is None or not (basis := result.get("basis")):
        return None
    story = (
        f"Against the labels of those {basis['images']:,} images as they stand, it is "
        f"{percent(basis['agreement'])}."
    )
    if basis["checked"]:
        story += f" People have checked a random sample of {basis['checked']:,}."
    if basis["asked"]:
        story += (
            f" To narrow the interval, decide on the {basis['asked']:,} spot checks in "
            "the sites' reviews, and resume."
        )
    return story


def adapter_story(result: Result) -> str | None:
    """Whether the model has the adapter that the run trained, and why."""
    if not (adapter := result.get("adapter")):
        return None
    test = (
        f"the frozen backbone on the {adapter['tested_on']:,} images that it never saw"
    )
    if adapter["kept"]:
        return f"The model keeps the adapter, which did better than {test}."
    return (
        f"The model goes without the adapter, which was not clearly better than {test}."
    )


def closing_lines(result: Result, folder: Path) -> list[str]:
    """Put a result into the lines that end a run's output."""
    last = result["per_task"][-1]
    lines = [
        f"Accuracy {percent(result['accuracy'])} over {len(last['class_accuracy'])} "
        f"classes after {last['task']} task(s)."
    ]
    if result["accuracy"] is None:
        lines = [f"No accuracy can be told after {last['task']} task(s)."]
    if result["forgetting"] is not None:
        fall = f"; {story}" if (story := fall_story(result)) else ""
        mean = f"On average, earlier classes ended {drift(result['forgetting'])}"
        lines.append(f"{mean}{fall}.")
    if "noise" not in result["config"] and (ends := result["interval"]):
        lines.append(
            f"Its 95% interval is {percent(ends[0])} to {percent(ends[1])}, on "
            f"{result['test_split']}."
        )
    lines += filter(None, [basis_story(result), adapter_story(result)])
    if result["untested"] and result["accuracy"] is not None:
        lines.append(f"{len(result['untested'])} more class(es) have no test image.")
    if story := label_story(result):
        precision, recall = result["labels"]["precision"], result["labels"]["recall"]
        lines.append(story)
        lines.append(
            f"Of the labels used in training, {percent(precision)} are right "
            f"(precision), which is {percent(recall)} of all (recall)."
        )
    if story := review_story(result):
        lines.append(story)
    if (model := result.get("model")) and model["current"]:  # or a warning says so
        lines.append(f"Its model is number {model['number']}, which is now in use.")
    lines.append(f"Protection: {result['protection']}.")
    if spent := result.get("privacy"):
        lines.append(
            f"Privacy spent on each image: ε = {spent['epsilon']:g} at δ = "
            f"{spent['delta']:g}."
        )
    if result["left_out"]:
        missed = [f"{site} ({rounds})" for site, rounds in result["left_out"].items()]
        more = " and others" if len(missed) > 10 else ""
        lines.append(f"Rounds missed: {', '.join(missed[:10])}{more}.")
    if devices := result.get("devices"):
        used = (f"{count} site(s) on {name}" for name, count in devices.items())
        lines.append(f"Computed by {', '.join(used)}.")
    return [
        *lines,
        *(f"Warning: {warning}" for warning in result["warnings"]),
        f"{result['seconds']:.0f} s, {result['bytes_up'] / 1e6:,.1f} MB up, "
        f"{result['bytes_down'] / 1e6:,.1f} MB down.",
        f"Report: {folder / 'report.html'}",
        *(f"{text}: {command}" for text, command in next_steps(result, folder)[:2]),
    ]
