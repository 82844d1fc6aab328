"""Scan a simulation's folders before its sites join, so that errors come first."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from fedrnc.base.errors import UserError
from fedrnc.data_prep.own.survey import site_folders
from fedrnc.data_prep.readers.findings import Findings
from fedrnc.data_prep.readers.folders import site_folder
from fedrnc.learning import backbones
from fedrnc.protocol.messages import SiteError
from fedrnc.runs.lifecycle import lifecycle_of
from fedrnc.runs.state import RunState
from fedrnc.site.client.sources import OwnFolder
from fedrnc.site.folder.gone import TasksGoneError
from fedrnc.site.folder.rescan import report
from fedrnc.site.store.folders import StateFolders

MOST_WARNINGS = 10  # that are printed for a site


def scan_sites(state: RunState, out: Path) -> Iterator[tuple[str, Findings]]:
    """Bring each site's plan up to date, and report and yield what was found."""
    settings, root = state.settings, state.settings.data.sites
    assert root
    names = site_folders(root, settings.federation.forgotten)
    lifecycle_of(state).check_folders(names)
    elsewhere = os.environ.get("RAY_ADDRESS") or settings.simulation.gpu_share == 0
    ahead = None if elsewhere else state.architecture  # whose features to start on
    for name in names:
        stored = out / "sites" / name
        folder = OwnFolder(name, site_folder(root, name), StateFolders(stored, stored))
        try:
            findings = folder.look(settings, ahead)[1]
        except TasksGoneError:
            if name not in settings.federation.removed:
                raise
        except SiteError as error:
            raise UserError(f"{name}: {error}") from error
        else:
            report(findings, name, MOST_WARNINGS)
            yield name, findings
    if ahead and ahead.frozen and "torch" in sys.modules:
        backbones.feature_pass.release()
