"""Read a site's own data as format 1 stored it: one list of files for each task."""

import hashlib
from pathlib import Path

from pydantic import BaseModel

from fedrnc import storage
from fedrnc.base.errors import UserError
from fedrnc.base.names import natural
from fedrnc.protocol.messages import TaskInfo
from fedrnc.settings.sections import Data, Settings
from fedrnc.site.store.plan import Plan, PlanOutline
from fedrnc.site.store.samples import Sample
from fedrnc.site.store.state import SiteState

PLAN = "plan.safetensors"
CACHE = "images-1.sqlite"


class FolderTask(BaseModel):
    name: str
    labels: dict[str, str]


class OldPlan(BaseModel):
    root: Path
    data: Data
    tasks: list[FolderTask]


def upgrade(folder: Path, state: SiteState) -> Plan:
    """Give the state its samples, in memory, and return a plan without tasks."""
    old, header, ledger = (
        storage.load(folder / PLAN, OldPlan)[0],
        state.header,
        state.ledger,
    )
    tasks = old.tasks[: header.begun]
    text = "".join(task.model_dump_json() for task in tasks)
    if header.files != (hashlib.sha256(text.encode()).hexdigest() if tasks else ""):
        raise UserError(f"the files in {folder} do not belong together; restore all")
    samples: list[Sample] = []
    for task in tasks:
        for file, given in task.labels.items():
            row, decision = len(samples), None
            if ledger.decided[row]:
                decision = (
                    header.classes[ledger.label[row]] if ledger.trusted[row] else ""
                )
            held_out = bool(ledger.held_out[row])
            samples.append(
                Sample(file, task.name, given, "", "", decision, held_out, row)
            )
        classes = sorted({*task.labels.values()}, key=natural)
        header.tasks.append(TaskInfo(classes=classes, samples=len(task.labels)))
    state.samples, header.files = samples, ""
    data = old.data.model_copy(update={"bits": "format-1"})
    return Plan(PlanOutline(root=old.root, settings=Settings(data=data)))
