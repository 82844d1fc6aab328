"""Which of a run's settings had any effect on it."""

from fedrnc.results.result import Result
from fedrnc.settings.values import Values, flatten
from fedrnc.strategies.catalogue import built_in, refits, specs_of

NOISE = {
    "client": ("client-share", "min-rate"),
    "file": ("table", "column"),
    "confusion": ("rate", "max-rate", "table"),
}
OWN_DATA = ("data.hold-out", "data.case-sensitive", "fedrnc.min-samples")


def used_settings(result: Result) -> Values:
    """Return the settings that are set and had an effect.

    Other methods' settings and those of another kind of data are left out.
    """
    values = flatten(result["config"])
    method, own = values["method"], "noise.kind" not in values
    unused = {*built_in()} - {spec.name for spec in specs_of(method)}
    if values.get("model.adapt"):
        unused.remove("fedrnc-sums")  # whose fit comes first
    else:
        unused |= {"model.adapt", "model.grid"}
    if refits(method):
        unused |= {"train", "buffer", "federation.per-round"}
    if "/" in values["model.name"] and values["model.frozen"] is not False:
        unused |= {"train.shift", "train.flip", "train.mixed-precision"}
    else:
        unused.add("model.precision")
    blurs = any(spec.blurs for spec in specs_of(method))
    if not blurs or values.get("privacy.epsilon"):
        unused.add("privacy.blur")
    if not (noisy := values.get("privacy.epsilon")):
        unused.add("privacy.delta")
    if values["data.test"] or noisy or not own:
        unused.add("data.hold-out")
    if not own:
        noise = ("kind", *NOISE.get(values["noise.kind"], ("rate", "max-rate")))
        unused |= {
            f"noise.{key}" for key in result["config"]["noise"] if key not in noise
        }
        unused |= {*OWN_DATA}
    return {
        key: value
        for key, value in values.items()
        if value not in (None, "", [])
        if not unused & {key, key.partition(".")[0]} or (own and key == OWN_DATA[-1])
    }
