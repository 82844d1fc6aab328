"""Which presets lie beneath the values that a run was asked for."""

from pathlib import Path

from fedrnc.data_prep.benchmark.shards import TEST
from fedrnc.settings.values import Values, read_values
from fedrnc.strategies.catalogue import specs_of
from fedrnc.strategies.checks import build_settings

OF_BENCHMARKS = ("data.name", "data.path", "split.", "noise.")
FRAMING = ("data.size", "data.crop", "model.patch-means")


def is_own_data(values: Values, simulated: bool) -> bool:
    """Whether a run is on own data.

    A deployment's sites bring their own images, unless the values name a benchmark.

    They do by a data set, by how to split it or add noise, or by a test shard.
    """
    if simulated:
        return bool(values.get("data.sites"))
    shard = values.get("data.test") and Path(str(values["data.test"]), TEST).exists()
    named = (key for key, value in values.items() if value is not None)
    return not (shard or any(key.startswith(OF_BENCHMARKS) for key in named))


def for_own_data(preset: str | None, values: Values) -> Values:
    """Put the presets for own data beneath these values.

    With no preset, that is `photos`, unless the values ask to train a backbone.
    """
    plain = read_values("own-data")  # it has what other methods need, such as rounds
    if preset is None and not _trains_a_backbone(read_values("photos") | values):
        preset = "photos"
    return plain | read_values(preset) | values


def _trains_a_backbone(values: Values) -> bool:
    settings = build_settings(values)
    from_scratch = any(spec.from_scratch for spec in specs_of(settings.method))
    return from_scratch or not settings.model.fixed


def for_resuming(preset: str | None) -> Values:
    """Read a preset's values for a resume, without those of `FRAMING`.

    A run keeps its own framing and features, whatever its preset has by now.
    """
    return {k: v for k, v in read_values(preset).items() if k not in FRAMING}
