"""What a comparison has found, as plain values for a person or a program."""

from collections.abc import Iterator
from typing import Any

from fedrnc.base.errors import UserError
from fedrnc.base.names import abridged
from fedrnc.compare.comparison import Comparison
from fedrnc.compare.ranking import NEARLY_ALL, Ranking, Standing

Verdict = dict[str, Any]


def verdict_on(comparison: Comparison) -> Verdict:
    """Sum up the finished trials. docs/reference/files.md defines the fields."""
    ranking, names = comparison.ranking(), comparison.names
    standings, reasons = ranking.standings, dict(comparison.left_out)
    for number in ranking.outcomes.keys() - {one.number for one in standings}:
        reasons[number] = "too few images are out of sample in it and in the others"
    left_out = {names[number]: why for number, why in sorted(reasons.items())}
    if len(standings) < 2:
        whys = "; ".join(f"{name}: {why}" for name, why in left_out.items())
        raise UserError(f"fewer than two candidates can be compared ({whys})")
    assert ranking.yardstick
    choice = ranking.choice
    return {
        "candidates": [_row(comparison, ranking, one) for one in standings],
        "yardstick": names[ranking.yardstick.number],
        "choice": names[choice.number],
        "reason": _reason(ranking, names),
        "command": comparison.candidates[choice.number].command,
        "left_out": left_out,
        "notes": [*_notes(ranking, names)],
    }


def _row(comparison: Comparison, ranking: Ranking, one: Standing) -> Verdict:
    outcome, costs = ranking.outcomes[one.number], ranking.costs[one.number]
    gain, margin, images = one.versus
    return {
        "name": comparison.names[one.number],
        "accuracy": one.accuracy,
        "gain": gain,
        "interval": [max(gain - margin, -100), min(gain + margin, 100)],
        "images": images,
        "feature_seconds": ranking.passing(one.number),
        "fit_seconds": outcome.fitting,
        "bytes_sent": outcome.sent,
        "bytes_downloaded": costs.download,
        "bytes_kept": costs.kept * ranking.images,
        "command": comparison.candidates[one.number].command,
    }


def _reason(ranking: Ranking, names: dict[int, str]) -> str:
    chosen, (top, *others) = ranking.choice.number, ranking.standings
    if chosen != top.number:
        found = ranking.gain(chosen, top.number)
        most = (
            f", though it may be up to {found.margin - found.gain:.1f} points worse"
            if found
            else ""
        )
        return (
            f"These images cannot tell it from {names[top.number]}, and it is "
            f"cheaper{most}."
        )
    gains = {one.number: ranking.gain(chosen, one.number) for one in others}
    if close := [names[n] for n, gain in gains.items() if not (gain and gain.better)]:
        return (
            f"It is the most accurate, though these images cannot tell it from "
            f"{abridged(close)}."
        )
    return "It is clearly more accurate than each of the others."


def _notes(ranking: Ranking, names: dict[int, str]) -> Iterator[str]:
    mark = ranking.yardstick
    assert mark
    for one in ranking.standings:
        if one.versus.images < NEARLY_ALL * mark.versus.images:
            yield (
                f"{names[one.number]} has out-of-sample answers for only some images, "
                "so its accuracy is worked out from its difference on those."
            )
    if any({*one.changed} & {*ranking.outcomes} for one in ranking.outcomes.values()):
        yield (
            "The sites or their data changed between two candidates, or a site has "
            "lost its answers. A pair is tested on the images that both had, but did "
            "not learn from the same; compare anew with another --out."
        )
