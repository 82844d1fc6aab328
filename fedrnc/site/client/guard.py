"""Hold each message to the site's policy, before anything that it names is opened."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TypeVar

from fedrnc.base.errors import UserError
from fedrnc.learning import backbones
from fedrnc.protocol.messages import (
    Problem,
    Request,
    SecureSumRequest,
    SiteError,
    TrainRequest,
    failing_as,
)
from fedrnc.settings.architecture import Pretrained
from fedrnc.settings.sections import BUILT_IN, Settings
from fedrnc.site.client import trials
from fedrnc.site.client.node import Node
from fedrnc.site.control.policy import Policy
from fedrnc.strategies.catalogue import (
    generated_by,
    inherited_specs,
    is_plugin,
    parts_of,
)

HUB_NAME = r"\w[\w.-]*/\w[\w.-]*"
RUN_NAME = r"\d{8}-\d{6}-[0-9a-f]{8}"  # so it is no other folder of the site's state
MOST_EPSILON = 10  # of a budget that the server alone has chosen
Asked = TypeVar("Asked", bound=Request)


def admitted(node: Node, asked: Asked) -> Asked:
    """Return the message without the server's paths, or raise a SiteError."""
    trials.admit(node)
    if node.policy is None:
        return asked
    if problem := next(_objections(node.policy, node.plugins, asked), None):
        raise SiteError(problem)
    changes: dict[str, object] = {"settings": _without_paths(asked.settings)}
    if asked.pretrained and not isinstance(asked, SecureSumRequest):
        with failing_as(Problem.MODEL):
            changes["pretrained"] = _own_description(node.policy, asked)
    if isinstance(asked, TrainRequest):  # only its peers in a secure sum hide a reply
        peers = len(asked.masking.dealt) if asked.masking else 0
        changes["summands"] = min(asked.summands, 1 + peers)
    return asked.model_copy(update=changes)


def _own_description(policy: Policy, asked: Request) -> Pretrained:
    """Describe the backbone from the site's own copy.

    The server's description could name files, code to download, or a network cut short.
    Anyone can add a commit to a model on the Hub, by a pull request.
    """
    architecture, spec = asked.architecture, asked.pretrained
    assert spec
    if f"{architecture.model}@{spec.revision}" not in policy.backbones:
        latest = spec.model_copy(update={"revision": None})
        architecture = architecture.model_copy(update={"pretrained": latest})
    own = backbones.pretrained.checked_backbone(architecture).spec
    return backbones.pretrained.adaptable(own, asked.settings.model)


def _objections(policy: Policy, plugins: set[str], asked: Request) -> Iterator[Problem]:
    settings, privacy = asked.settings, asked.settings.privacy
    parts = parts_of(settings.method)
    methods = {part for method in policy.methods or () for part in parts_of(method)}
    for part in {*parts} - methods:
        unapproved = is_plugin(part) and re.split(r"[.:]", part)[0] not in plugins
        if unapproved or policy.methods is not None:
            yield Problem.POLICY_METHOD

    model, revision = (
        settings.model.name,
        asked.pretrained and asked.pretrained.revision,
    )
    names = {model, f"{model}@{revision}"} if re.fullmatch(HUB_NAME, model) else {model}
    if names.isdisjoint(policy.backbones):
        if model not in BUILT_IN and not re.fullmatch(HUB_NAME, model):
            yield Problem.POLICY_PATH
        yield Problem.POLICY_BACKBONE
    digest = asked.pretrained.digest if asked.pretrained else "0"  # names a cache
    if not (re.fullmatch(RUN_NAME, asked.run) and digest.isalnum()):
        yield Problem.POLICY_PATH

    # Another column's values would reach the server as the names of classes.
    columns = {settings.data.label_column, settings.data.file_column} - {""}
    if not {*map(str.casefold, columns)} <= {*map(str.casefold, policy.columns)}:
        yield Problem.POLICY_COLUMN
    # Any plug-in is approved by now. A method that cannot be found never runs.
    with suppress(UserError):
        specs = inherited_specs(settings.method)
        if any(spec.rebuilds_images for spec in specs) and not policy.rebuild_images:
            yield Problem.POLICY_IMAGES
        if any(spec.shares_models for spec in specs) and not policy.share_model:
            yield Problem.POLICY_MODEL
        if not policy.generators and generated_by(settings.method):
            yield Problem.POLICY_GENERATORS
        exact = not (privacy.blur or privacy.epsilon)
        if (
            policy.blur
            and exact
            and any(s.blurs for s in inherited_specs(settings.method))
        ):
            yield Problem.POLICY_BLUR
    if policy.secure_sum and not privacy.secure_sum:
        yield Problem.POLICY_SECURE
    if policy.epsilon and not privacy.epsilon:
        yield Problem.POLICY_NOISE
    if policy.epsilon and settings.classes.drop:  # it could count each class that way
        yield Problem.POLICY_DROP
    # A private fit has no minimum. The site's own budget, or a small one, stands in.
    least = 1 if privacy.epsilon else settings.min_samples
    noisy = policy.epsilon or 0 < (privacy.epsilon or 0) <= MOST_EPSILON
    if not noisy and least < policy.min_samples:
        yield Problem.POLICY_SAMPLES


def _without_paths(settings: Settings) -> Settings:
    """Clear the server's paths but `data.test`, which a site never opens."""
    data = settings.data.model_copy(
        update=dict.fromkeys(("path", "sites", "downloads"))
    )
    noise = settings.noise.model_copy(update={"table": None})
    return settings.model_copy(update={"data": data, "noise": noise})
