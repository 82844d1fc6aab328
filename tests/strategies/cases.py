"""The methods that are run whole, and the tiny settings of each."""

from tests.grid import ONE_TASK, STATIC

DRAWN = STATIC | {"federation.per-round": 2}
CONTINUAL = {
    "glfc.inversion-steps": 5,
    "fedcbc.pretraining": 3,  # with less, it names one class only
    "fedcbc.steps": 20,
}
VARIANTS = {
    "fedclean-co-teaching": {"method": "fedclean", "fedclean.learner": "co-teaching"},
    "cores2-local": {"method": "cores2", "cores2.form": "local"},
}
ONE_TASK_CASES = [*ONE_TASK, *VARIANTS]
# These have a head, a generator, a second model or a step at the server of their own.
ELABORATE = ["podnet", "spr", "cnll", "s6", "target", "fedcbc", "af-fcl"]


def choice_of(case):
    """The settings that name a method, or one of its variants."""
    return VARIANTS.get(case, {"method": case})


def values_for(case):
    return (DRAWN if case in ONE_TASK_CASES else CONTINUAL) | choice_of(case)
