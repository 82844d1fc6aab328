"""Find a sweep's stored cells, whose folders an earlier release named by a digest."""

from collections.abc import Collection
from typing import Any

from fedrnc.storage.migrations.settings import FORMAT_1_BITS, unmarked

Values = dict[str, Any]

FORMAT_1_METHODS = {"fedrnc", "fedrnc-plus", "fedprox", "ewc", "icarl", "glfc", "refed"}
FORMAT_1_METHODS |= {"feddiv", "fedfixer", "fedclean", "fedcorr"}
FORMAT_2_PHOTOS = {"data.size": 98, "data.crop": 0.875, "model.patch-means": False}


def idle_keys(values: Values, idle_methods: Collection[str]) -> set[str]:
    """Return the keys that a cell's name leaves out, since their method does not run.

    Those of format 1's methods always count, as they did in the names of its cells.
    """
    idle = {*idle_methods} - FORMAT_1_METHODS
    return {key for key in values if key.partition(".")[0] in idle}


def as_asked(stored: Values) -> Values:
    """Return a stored cell's values without those that `upgrade_settings` wrote."""
    if stored["data.bits"] != FORMAT_1_BITS:
        return stored | {"data.bits": unmarked(stored["data.bits"])}
    return {
        k: v for k, v in stored.items() if k not in ("data.bits", "model.precision")
    }


def former_meaning(
    preset: str | None, values: Values, own_data: bool, budget: bool
) -> tuple[str | None, Values] | None:
    """Return the preset and values that a sweep file once stood for, if they differ."""
    values = {"privacy.secure-sum": False} | values
    values = {"train.flip": True, "data.hold-out": 0.1} | values if own_data else values
    if preset == "photos":
        return preset, FORMAT_2_PHOTOS | values
    if own_data:
        return preset or "own-data", values
    return (preset, values) if budget else None
