"""Check a site's own machine and files, against the run that it is to join."""

import os
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from fedrnc import learning
from fedrnc.base.errors import UserError, describe
from fedrnc.base.folders import SITE_LOCK
from fedrnc.base.locks import is_held
from fedrnc.base.names import abridged
from fedrnc.base.processes import is_listening
from fedrnc.data_prep.benchmark.shards import MANIFEST, Shard
from fedrnc.data_prep.own.survey import survey
from fedrnc.deploy.approvals import Approvals
from fedrnc.deploy.calls import with_port
from fedrnc.deploy.checks import connection
from fedrnc.deploy.checks.finding import Finding
from fedrnc.deploy.site import site_name_in
from fedrnc.pki import certificates
from fedrnc.protocol.messages import Request, SiteError
from fedrnc.settings.sections import Settings
from fedrnc.site.client import guard
from fedrnc.site.client.node import Node
from fedrnc.site.control import budget, classes
from fedrnc.site.control.policy import POLICY, Policy
from fedrnc.site.store.folders import StateFolders
from fedrnc.strategies.checks import against_secure_sums

ANY_RUN = "20000101-000000-00000000"


@dataclass
class SiteCheck:
    """The options of `fedrnc site`, and the settings of the run to come."""

    keys: Path
    server: str
    data: Path
    state: Path
    device: str | None
    port: int
    policy: Path | None
    settings: Settings

    def findings(self) -> Iterator[Finding]:
        """Yield each finding as soon as it is made. One failure hides no other."""
        name = site_name_in(self.keys)
        certificates.read(self.keys / "ca.crt")
        found, sites = connection.findings(self.keys, with_port(self.server), name)
        yield from found
        yield self._state()
        yield (policy := _guarded("policy", lambda: self._policy(name, sites)))
        yield _guarded("device", self._device)
        if policy.outcome == "failed":
            yield Finding("backbone", "skipped", "the policy must allow the run first")
        else:
            yield _guarded("backbone", self._backbone)
        names = set[str]()
        yield _guarded("data", lambda: self._data(names))
        if names:
            yield _guarded("classes", lambda: self._classes(names))
        else:
            yield Finding("classes", "skipped", "the data has shown none")

    def _state(self) -> Finding:
        state = self.state.resolve()
        nearest = next(
            one for one in [state, *state.parents] if os.access(one, os.F_OK)
        )
        if state.is_relative_to(self.data.resolve()):
            text = "it lies inside --data; choose another --state"
        elif not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            text = f"this user cannot write into {nearest}; choose another --state"
        elif is_held(state / SITE_LOCK):
            return Finding("state", "ok", "the site is running, and is left alone")
        elif is_listening(self.port):
            text = f"the site's own port {self.port} is in use; choose another --port"
        else:
            return Finding("state", "ok", f"{state} can be written")
        return Finding("state", "failed", text)

    def _own_policy(self) -> Policy:
        default = self.keys / POLICY
        file = self.policy or (default if os.path.lexists(default) else None)
        return Policy.load(file) if file else Policy()

    def _policy(self, name: str, sites: int | None) -> Finding:
        policy, settings = self._own_policy(), self.settings
        if settings.privacy.secure_sum is None:  # as the server would decide
            secure = sites != 1 and not against_secure_sums(settings)
            privacy = settings.privacy.model_copy(update={"secure_sum": secure})
            settings = settings.model_copy(update={"privacy": privacy})
        if self._revision():
            policy = policy.model_copy(update={"backbones": [settings.model.name]})
        plugins = {m for one in Approvals(self.state).all() for m in one.modules}
        node = Node(name, self.data, StateFolders(self.state, self.state))
        run = f"{settings.method} on {settings.model.name}"
        try:
            request = Request(settings=settings, folder=Path(), run=ANY_RUN)
            guard.admitted(replace(node, policy=policy, plugins=plugins), request)
        except SiteError as error:
            raise UserError(
                f"the site would refuse {run}, since {error}; edit "
                f"{self.policy or self.keys / POLICY}, or give the real run's "
                "settings with --preset and --set"
            ) from error
        if sites and settings.privacy.secure_sum and (policy.min_peers or 0) >= sites:
            raise UserError(
                f"min-peers is {policy.min_peers}, and the server has {sites - 1} "
                "other site(s); lower it, or wait for more sites"
            )
        spent = budget.spent(self.state)
        if policy.epsilon and spent and spent.epsilon >= 0.99 * policy.epsilon:
            raise UserError(
                "its privacy budget is spent; only a larger one allows more"
            )
        return Finding("policy", "ok", f"it allows {run}")

    def _revision(self) -> str | None:
        """Return the backbone's commit, if the policy allows the run's as such."""
        model = self.settings.model
        listed = (entry.rpartition("@") for entry in self._own_policy().backbones)
        commits = [commit for name, _, commit in listed if name == model.name]
        return next((c for c in commits if model.revision in (None, c)), None)

    def _device(self) -> Finding:
        device = learning.devices.choose_device(self.device or self.settings.device)
        return Finding("device", "ok", f"the site computes on {device}")

    def _backbone(self) -> Finding:
        model = self.settings.model
        if not model.pretrained:
            return Finding("backbone", "ok", f"{model.name} is built in")
        model = model.model_copy(
            update={"revision": self._revision() or model.revision}
        )
        settings = self.settings.model_copy(update={"model": model})
        learning.backbones.pretrained.describe_backbone(settings)
        return Finding("backbone", "ok", f"{model.name} is on this machine, and loads")

    def _data(self, names: set[str]) -> Finding:
        """Read every image, and add the classes to `names`."""
        if not self.data.is_dir():
            raise UserError(f"{self.data} is not a folder; give the site's with --data")
        if (self.data / MANIFEST).exists():
            tasks = Shard(self.data, true_labels=True).describe()[0]
            names |= classes.names_in(tasks)
            return Finding("data", "ok", f"a benchmark's shard of {len(tasks)} task(s)")
        found = survey(self.data, self.settings, None)
        if errors := found.findings.errors:
            raise UserError(errors[0])
        names |= {*found.labels.values()}
        text = f"{len(found.labels):,} labelled images of {len(names):,} classes"
        if warnings := found.findings.warnings:
            command = shlex.join(["fedrnc", "check", str(self.data)])
            text += f", with {len(warnings)} warning(s); see them with `{command}`"
        return Finding("data", "warning" if warnings else "ok", text)

    def _classes(self, names: set[str]) -> Finding:
        if waiting := classes.ClassList.load(self.state).unconfirmed(names):
            words = ["fedrnc", "confirm", str(self.state), "--data", str(self.data)]
            raise UserError(
                f"{abridged(waiting)} may not leave the site yet; confirm with "
                f"`{shlex.join(words)}`"
            )
        return Finding("classes", "ok", "all of their names are confirmed")


def _guarded(topic: str, check: Callable[[], Finding]) -> Finding:
    try:
        return check()
    except (UserError, OSError) as error:
        return Finding(topic, "failed", describe(error).removeprefix(f"{topic}: "))
