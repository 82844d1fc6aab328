"""What a method declares about itself, beside its code."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import ConfigDict

from fedrnc.maths.head import Shapes
from fedrnc.settings.sections import Section, Settings


class Options(Section):
    """A method's own settings: pydantic fields, each with a docstring below it."""

    model_config = ConfigDict(use_attribute_docstrings=True)


def no_objection(options: Any, settings: Settings, own_data: bool) -> str | None:
    """Accept any settings: the default check of a method."""
    return None


def linear(options: Any, features: int) -> Shapes:
    """Declare the shapes of the usual, linear head."""
    return {"weight": (features,)}


@dataclass(frozen=True, kw_only=True)
class Spec:
    """What a method declares about itself.

    The catalogue, the settings and their page, and the privacy test read this.
    """

    name: str = "plugin"
    """The value of `method`, and the start of its settings' keys."""
    summary: str = ""
    options: type[Options] = Options
    sends: Mapping[str, str] = field(default_factory=dict)
    """What each record is that a site sends besides `weights`. No other is allowed.
    `fedrnc audit` shows each text on its own, to a reader who is no specialist."""
    check: Callable[[Any, Settings, bool], str | None] = no_objection
    """From its options, all settings and whether the data is the sites' own: why the
    run must not start, or None. Each site asks too."""
    head: Callable[[Any, int], Shapes] = linear
    """From a learner's options and the number of features: the shape of a class's row
    in each of the head's arrays but the bias. Their names say what kind it is."""
    generates: str = ""
    """What generated images or generators it sends, either way. A run says so as it
    starts, and a site's policy must allow it."""
    rebuilds_images: bool = False
    """Whether its server rebuilds a site's images, which a policy must allow."""
    shares_models: bool = False
    """Whether it passes a site's own model on to others, which a policy must allow."""
    clean_data: bool = False
    """Whether its server asks for images with true labels. A sweep's tables say so."""
    one_task: bool = False
    """Whether it is for one task with fixed classes."""
    takes_denoiser: bool = True
    """Whether a denoiser can be added to this learner."""
    frozen_only: bool = False
    """Whether it needs a frozen pretrained backbone."""
    from_scratch: bool = False
    """Whether it needs a built-in network, since it reaches into the layers."""
    fixed_sites: bool = False
    """Whether all of a task's rounds need the same sites. All are asked, and if one
    drops out, the task's phases begin again without it."""
    refits: bool = False
    """Whether its model is a function of what the sites hold now. A site then keeps
    each frozen feature and no image, and the run starts over after any change."""
    adapts: bool = False
    """Whether it trains an adapter, for which `model.adapt` has sites keep tokens."""
    blurs: bool = False
    """Whether, under `privacy.blur` and no budget, it adds some noise to its sums."""
    other_head: bool = False
    """Whether its `classifier` is another kind of head than the one that it trains."""
    clips: bool = False
    """Whether, under `privacy.epsilon`, it sends only sums with a bound, to which each
    sample adds what depends on nothing but that sample and the server's records."""
    counts_clients: bool = False
    """Whether the number of its rounds depends on `clients`."""
    true_labels: bool = False
    """Whether its sites read a benchmark's true labels. No plug-in is granted that."""
