"""Look at a run's sites. No look starts Flower, loads PyTorch or opens an image."""

from dataclasses import dataclass, field
from pathlib import Path

from fedrnc.base.errors import UserError
from fedrnc.data_prep.own.survey import site_folders
from fedrnc.data_prep.readers.folders import site_folder
from fedrnc.deploy.presence import Presence
from fedrnc.settings.sections import Settings
from fedrnc.site.folder.stamps import folder_stamp, site_stamp

SERVER = "the server"
LEFT_OUT, UNTOLD = "left out", "untold"  # in place of a mark
OWN = "."  # starts the keys of `marks` that are no site's, as no site's name does


@dataclass
class Look:
    """The sites at one moment. A site's mark changes whenever its data does."""

    marks: dict[str, str] = field(default_factory=dict)
    copying: list[str] = field(default_factory=list)
    away: list[str] = field(default_factory=list)

    def differing(self, marks: dict[str, str]) -> list[str]:
        """List the keys whose marks are new, gone, or other than these."""
        keys = (self.marks.keys() | marks.keys()) - {*self.copying, *self.away}
        return sorted(key for key in keys if self.marks.get(key) != marks.get(key))


def look_at(settings: Settings, run: Path, server: Path | None) -> Look:
    """Look at the simulated sites, or at those of the server with this state."""
    look = _deployed(settings, server) if server else _simulated(settings, run)
    if settings.data.test:
        look.marks[f"{OWN}test"] = folder_stamp(settings.data.test)
    return look


def _simulated(settings: Settings, run: Path) -> Look:
    root, rules, look = settings.data.sites, settings.federation, Look()
    assert root
    try:
        names = site_folders(root, rules.forgotten)
    except (UserError, OSError):  # a run names the fault
        return look
    for name in names:
        look.marks[name] = (
            LEFT_OUT
            if name in rules.removed
            else site_stamp(
                site_folder(root, name), run / "sites" / name, simulated=True
            )
        )
    return look


def _deployed(settings: Settings, server: Path) -> Look:
    presence, rules, look = Presence.load(server), settings.federation, Look()
    if not presence.up:
        return Look(away=[SERVER])
    for name, seen in presence.sites.items():
        if name in rules.removed | rules.forgotten:
            look.marks[name] = LEFT_OUT
        elif not (seen.connected and seen.report):
            look.away.append(name)
        elif seen.report.changes.state == "copying":
            look.copying.append(name)
        else:
            look.marks[name] = seen.report.changes.mark or UNTOLD
    return look
