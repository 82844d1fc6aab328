"""COCO, CVAT and Camtrap DP annotations, each as a table with a line for each label."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

from defusedxml import ElementTree

from fedrnc.base.errors import UserError
from fedrnc.data_prep.readers.grids import check_bytes
from fedrnc.data_prep.tables import (
    NotThatTableError,
    heading_of,
    read_lines,
    read_table,
)

Record = dict[str, Any]
MEDIA = ("mediaid", "filepath", "filename", "deploymentid", "timestamp")
OBSERVED = (
    *("mediaid", "deploymentid", "eventid", "eventstart", "eventend"),
    *("observationtype", "scientificname", "bboxx"),
)
NO_ANIMAL = ("human", "vehicle", "blank")  # the other types name no class


def is_coco(content: Any) -> bool:
    """Whether a JSON file has COCO's three lists."""
    parts = ("images", "annotations", "categories")
    return isinstance(content, dict) and all(part in content for part in parts)


def of_coco(path: Path, content: Record) -> list[Record]:
    """Turn COCO annotations into a table's lines.

    An image's own fields, such as `seq_id`, are further columns.
    """
    try:
        names = {str(one["id"]): one["name"] for one in content["categories"]}
        found = defaultdict(list)
        for one in content["annotations"]:
            label, box = names[str(one["category_id"])], bool(one.get("bbox")) or ""
            found[str(one["image_id"])].append({"label": label, "bbox": box})
        return [
            {"file": image["file_name"], "label": ""}
            | {key: image[key] for key in image if key not in ("id", "file_name")}
            | labelled
            for image in content["images"]
            for labelled in found[str(image["id"])] or [{}]
        ]
    except (KeyError, TypeError, AttributeError) as error:
        lack = f"lacks {error}" if isinstance(error, KeyError) else "is of another form"
        raise UserError(
            f"{path} is like COCO, but an image, annotation or category {lack}; "
            "export it again"
        ) from error


def of_cvat(path: Path) -> list[Record]:
    """Read an export in `CVAT for images` as a table's lines.

    An image's tags label it, or else its shapes do.
    """
    check_bytes(path, path.stat().st_size)
    try:
        top = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UserError(
            f"{path} is not plain XML ({error}); export it again"
        ) from error
    if top.tag != "annotations" or top.find("image") is None:
        raise NotThatTableError(f"{path} is not an export in `CVAT for images`")
    records: list[Record] = []
    for image in top.findall("image"):
        record = {"file": image.get("name"), "label": "", "subset": image.get("subset")}
        marks = image.findall("tag") or image.findall("*[@label]")
        records += [
            record | {"label": mark.get("label"), "bbox": mark.tag != "tag" or ""}
            for mark in marks
        ] or [record]
    return records


def media_of(path: Path) -> Path | None:
    """The table of files that goes with Camtrap DP's table of observations."""
    if path.name.lower() != "observations.csv":
        return None
    for media in path.parent.glob("[Mm]edia.[Cc][Ss][Vv]"):
        if media.is_file() and "mediaid" in heading_of(
            "".join(islice(read_lines(media), 5))
        ):
            return media
    return None


def of_camtrap(path: Path, media_path: Path) -> list[Record]:
    """Read Camtrap DP's observations and media as a table's lines.

    A file's own observations label it, or else those of the events that it is in.
    """
    media = _rows(media_path, MEDIA, "mediaid", "filepath")
    observations = _rows(path, OBSERVED, "mediaid", "scientificname")
    own, of_events = defaultdict(list), defaultdict(list)
    for one in observations:
        own[one["mediaid"]].append(one)
    if events := own.pop("", []):
        times, ids = defaultdict(list), defaultdict(list)
        for file in sorted(media, key=lambda f: _time(media_path, f["timestamp"])):
            times[file["deploymentid"]].append(_time(media_path, file["timestamp"]))
            ids[file["deploymentid"]].append(file["mediaid"])
        for event in events:
            place = event["deploymentid"]
            first = bisect_left(times[place], _time(path, event["eventstart"]))
            last = bisect_right(times[place], _time(path, event["eventend"]))
            for media_id in ids[place][first:last]:
                of_events[media_id].append(event)

    records: list[Record] = []
    for file in media:
        ours, shared = own[file["mediaid"]], of_events[file["mediaid"]]
        event_id = next((one["eventid"] for one in shared + ours if one["eventid"]), "")
        record = {"file": file["filepath"], "fileName": file["filename"], "label": ""}
        records += [
            record | {"label": _seen(one), "eventID": event_id, "bbox": one["bboxx"]}
            for one in ours or shared
        ] or [record]
    return records


def _rows(path: Path, columns: tuple[str, ...], *needed: str) -> list[dict[str, str]]:
    return [row for _, row in read_table(path, {c: [c] for c in columns}, needed)]


def _seen(observation: dict[str, str]) -> str:
    kind = observation["observationtype"]
    return observation["scientificname"] or (kind if kind in NO_ANIMAL else "")


def _time(path: Path, text: str) -> float:
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError) as error:
        raise UserError(
            f"{path} has the time {text[:40]!r}; write it as 2020-03-01T22:00:00Z"
        ) from error
