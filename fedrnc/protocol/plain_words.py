"""What each part of a reply's header tells, in words for a site's log and its audit.

A method's records have their words in its `Spec.sends`. "It" is always the site.
"""

from typing import NamedTuple

WEIGHTS = "the weights of the model, after training on its images"
PAIRED = (
    "for each class, how many of its images a candidate of `fedrnc compare` got right, "
    "on how many it is better or worse than each other one, and whether its data has "
    "changed since that one"
)
TESTED = (
    "how many of its test images of each class the model got right, also allowing for "
    "wrong labels"
)
DOUBTED = (
    "how many of its images wait in its review, by kind of doubt, or have no label, "
    "how many a person has decided, and whether its labels look unreliable as a whole"
)
RELEASE = "its version of FedRNC, and a digest of that program's code"
CHANGED = "whether its files or decisions have changed since the last run, if it tells"
MARK = "a random mark that changes when its data does"
WANTED = "the numbers of the run's models that it has yet to receive"
FOR_SUMS = "keys, signatures and shares of random secrets, for secure sums"


class Words(NamedTuple):
    """One type of reply: its header as a whole, and field by field."""

    whole: str
    fields: dict[str, str]


REPLIES = {
    "query.runtime": Words(
        "that it is a real site, and no simulation",
        {"simulated": "that it is a real site, and no simulation"},
    ),
    "query.hello": Words(
        "its introduction, which may hold its name, class names and numbers of images",
        {
            "name": "its name",
            "tasks": "its class names, and its number of images in each task, exact or "
            "rounded up",
            "recipe": "the settings by which its share of a benchmark was made",
            "problem": "why it cannot take part, as one of a fixed list of reasons",
            "revision": MARK,
            "hardware": "the kind of processor that it works on",
            "card": FOR_SUMS,
        },
    ),
    "query.secure": Words(
        FOR_SUMS, dict.fromkeys(("signature", "shares", "deal"), FOR_SUMS)
    ),
    "query.models": Words(WANTED, {"wanted": WANTED}),
    "query.tidy": Words("that it has erased what a finished trial left", {}),
    "release": Words(RELEASE, {"version": RELEASE, "code": RELEASE}),
    "changes": Words(CHANGED, {"state": CHANGED, "mark": MARK}),
    "train": Words(
        "a few counts that go with each reply, such as of its images and test results",
        {
            "samples": "the number of images that it used",
            "loss": "the mean loss of its images",
            "work": "how often it passed an image through the model",
            "labels": "on a benchmark, how many of its labels are right and wrong",
            "held_out": TESTED,
            "tally": TESTED,
            "checks": "how many labels of a random sample a person has checked, how "
            "many are asked for, and whether its labels are too poor for a test",
            "confusions": "which classes the model mistook for which in its test, and "
            "how often; one entry may be one image",
            "doubts": DOUBTED,
            "amiss": DOUBTED,
            "habits": "which classes it seems to file under another label",
            "comparisons": "for each class, on how many of its images a new model is "
            "better or worse than earlier ones, and whether it has deleted an image "
            "since those",
            "erased": "whether it has erased images that shaped an earlier model",
            "lost": "the classes in which it trusts hardly any label",
        },
    ),
}
