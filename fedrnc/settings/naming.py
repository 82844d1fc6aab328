"""What `classes.rename` and `classes.drop` make of a class's name."""

import shlex
from collections.abc import Iterable

from fedrnc.base.errors import UserError
from fedrnc.base.names import did_you_mean, loose
from fedrnc.settings.sections import Settings


class Naming:
    """Maps a site's name for a class to the federation's, or to "" if it is dropped."""

    def __init__(self, settings: Settings) -> None:
        self.rules = settings.classes
        self.key = str if settings.data.case_sensitive else loose
        self._dropped = {*map(self.key, self.rules.drop)}
        self._new: dict[str, str] = {}
        for old, new in self.rules.rename:
            if self._new.setdefault(self.key(old), new) != new:
                raise UserError(f"classes.rename: {old!r} gets two names; keep one")
        for old, new in self.rules.rename:
            if (last := self._new.get(self.key(new), new)) != new:
                raise UserError(
                    f"classes.rename: {old!r} becomes {new!r}, which is renamed too; "
                    f"give each class its last name, as in {old}={last}"
                )

    def __call__(self, name: str) -> str:
        new = self._new.get(self.key(name), name)
        return "" if {self.key(name), self.key(new)} & self._dropped else new

    def merging(self, names: Iterable[str], into: str, own: Iterable[str]) -> str:
        """Return the option that merges these classes too. It keeps the other rules.

        A new value of `classes.rename` replaces the old one whole. `own` are the sites'
        own names, which alone need a rule.
        """
        names, into, keys = [*names], self(into) or into, {*map(self.key, own)}
        merged = {self.key(one) for name in names for one in (name, self(name))}
        rules = {
            self.key(old): (old, into if self.key(new) in merged else new)
            for old, new in self.rules.rename
        }
        for name in names:
            if name != into and self.key(name) in keys:
                rules[self.key(name)] = name, into
        text = ",".join(f"{old}={new}" for old, new in rules.values())
        return f"--set {shlex.quote(f'classes.rename={text}')}"

    def unused(self, names: Iterable[str]) -> list[str]:
        """A sentence on each rule that matches none of the sites' class names."""
        names = [*names]
        known = {*map(self.key, names)}
        renamed = {self.key(self._new[name]) for name in known & {*self._new}}
        rules = [("rename", old, known) for old, _ in self.rules.rename]
        rules += [("drop", name, known | renamed) for name in self.rules.drop]
        return [
            f"classes.{rule}: no site has a class {name!r}{did_you_mean(name, names)}"
            for rule, name, among in rules
            if self.key(name) not in among
        ]
