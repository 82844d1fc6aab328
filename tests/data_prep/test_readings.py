"""Folders as their owners keep them: what is read at once, and what is asked about."""

import base64
import json
import re
import tomllib
from collections import Counter

import numpy as np
import pytest

from fedrnc.base.errors import UserError
from fedrnc.data_prep.own import description
from fedrnc.data_prep.own.description import Description
from fedrnc.data_prep.own.listing import Listing
from fedrnc.data_prep.own.proposer import propose
from fedrnc.data_prep.own.server_folders import read_samples
from fedrnc.data_prep.own.survey import survey
from fedrnc.settings.sections import Frame
from fedrnc.strategies.checks import build_settings
from tests.pictures import dicom, encoded, flat, noise, put

PHOTO, MASK = encoded(noise(20, 20)), encoded(flat(0))
ROWS = [
    {"n": n, "k": k, "trio": n // 3, "fox": int(k == "fox"), "owl": int(k == "owl")}
    | {"test": n % 3 == 0, "train": int(n % 3 > 0), "back": 11 - n}
    | {"part": "Training" if n % 3 else "PublicTest"}
    for n, k in enumerate(["fox"] * 6 + ["owl"] * 6)
]
BOTH, LESS = {"fox": 6, "owl": 6}, {"fox": 4, "owl": 4}
FOLDERS, STORE = {"{k}/{n}.png": PHOTO}, {"images/{n}.png": PHOTO}


def table(header, form, only=lambda row: True):
    return "\n".join([header, *(form.format(**r) for r in ROWS if only(r))]).encode()


def in_csv(header, form):
    return STORE | {"labels.csv": table(header, form)}


def coco(box=None, **fields):
    content = {
        "images": [
            {"id": r["n"], "file_name": f"{r['n']}.png"}
            | {key: r[value] for key, value in fields.items()}
            for r in ROWS
        ],
        "categories": [{"id": 0, "name": "fox"}, {"id": 1, "name": "owl"}],
        "annotations": [
            {"image_id": r["n"], "category_id": r["owl"], "bbox": box} for r in ROWS
        ],
    }
    return json.dumps(content).encode()


def cvat(mark):
    form = f'<image name="{{n}}.png" subset="default"><{mark} label="{{k}}"/></image>'
    return table("<annotations><version>1.1</version>", form) + b"</annotations>"


def studio(address):
    tasks = [
        {"id": r["back"], "image": address(r["n"]), "choice": r["k"]} for r in ROWS
    ]
    return STORE | {"export.json": json.dumps(tasks).encode()}


def in_bucket(n):
    uri = base64.urlsafe_b64encode(f"s3://b/images/{n}.png".encode()).decode()
    return f"/tasks/{n}/resolve/?fileuri={uri}"


MEDIA = table(
    "mediaID,deploymentID,timestamp,filePath,filePublic,favorite",
    "m{n},d,2020-01-01T0{trio}:{n:02}:00Z,images/{n}.png,true,",
)
EVENTS = table(
    "mediaID,deploymentID,eventID,eventStart,eventEnd,observationType,scientificName",
    ",d,e{trio},2020-01-01T0{trio}:00:00Z,2020-01-01T1{trio}:30:00+10:00,animal,{k}",
    lambda row: row["test"],
)
TESTED = table("", "{k}/{n}.png", lambda row: row["test"])

# The files, the classes' counts, and how many groups there are.
READ = {
    "masks by suffix": (FOLDERS | {"{k}/{n}_mask.png": MASK}, BOTH, 0),
    "masks by prefix": (FOLDERS | {"{k}/seg_{n}.png": MASK}, BOTH, 0),
    "masks by any name": (FOLDERS | {"{k}/{n}-Umriss.png": MASK}, BOTH, 0),
    "masks by type": ({"{k}/Imgs/{n}.jpg": PHOTO, "{k}/Imgs/{n}.png": MASK}, BOTH, 0),
    "masks in pairs": ({"{k}/{n}_im.png": PHOTO, "{k}/{n}_gt.png": MASK}, BOTH, 0),
    "masks apart": (FOLDERS | {"ground_truth/{k}/{n}.png": MASK}, BOTH, 0),
    "masks within": ({"{k}/images/{n}.png": PHOTO, "{k}/masks/{n}.png": MASK}, BOTH, 0),
    "faces with masks": (
        {"mask/{n}.png": PHOTO, "no_mask/{n}.png": PHOTO},
        {"mask": 12, "no_mask": 12},
        0,
    ),
    "class, then split": ({"{k}/{part}/{n}.png": PHOTO}, LESS, 0),
    "tasks by month": (
        {"May/{k}/{n}.png": PHOTO, "June/fox/a.png": PHOTO},
        {"fox": 7, "owl": 6},
        0,
    ),
    "small tasks": (
        {"1{fox}/{k}{n}/a.png": PHOTO},
        {"{k}{n}".format(**row): 1 for row in ROWS},
        0,
    ),
    "a list to test on": (FOLDERS | {"test.txt": TESTED}, LESS, 0),
    "lists as at the NIH": (
        in_csv("Image Index,Finding Labels", "{n}.png,{k}")
        | {"test_list.txt": table("", "{n}.png", lambda row: row["test"])}
        | {"train_val_list.txt": table("", "{n}.png", lambda row: row["train"])},
        LESS,
        0,
    ),
    "a list of ids": (
        FOLDERS | {"meta/val.txt": TESTED.replace(b".png", b"")},
        LESS,
        0,
    ),
    "a flag to test on": (in_csv("name,label,is_valid", "{n}.png,{k},{test}"), LESS, 0),
    "a flag to train on": (
        in_csv("file,label,is_train", "{n}.png,{k},{train}"),
        LESS,
        0,
    ),
    "a test that is no split": (
        in_csv("file,label,pcr_test", "{n}.png,{k},{test}"),
        BOTH,
        0,
    ),
    "a train that is no split": (
        in_csv("file,train,bus", "{n}.png,{test:d},{train}"),
        {"train": 4, "bus": 8},
        0,
    ),
    "usage": (in_csv("file,label,Usage", "{n}.png,{k},{part}"), LESS, 0),
    "a split beside folders": (
        FOLDERS | {"parts.csv": table("image,Teil", "{n}.png,{part}")},
        LESS,
        0,
    ),
    "test ids like the others": (
        {"train/{n}.png": PHOTO, "train.csv": table("id,label", "{n},{k}")}
        | {"test.csv": table("id,label", "{n},0")},
        BOTH,
        0,
    ),
    "patients": (in_csv("file,label,Patient ID", "{n}.png,{k},P{trio}"), BOTH, 4),
    "patients beside folders": (
        FOLDERS | {"meta.csv": table("image,lesion_id", "{n}.png,{trio}")},
        BOTH,
        4,
    ),
    "patients in names": ({"{k}/patient{trio}_{n}.png": PHOTO}, BOTH, 4),
    "subjects as in BIDS": ({"{k}/sub-0{trio}_{n}.png": PHOTO}, BOTH, 4),
    "numbered people": ({"{k}/P00{trio}_{n}.png": PHOTO}, BOTH, 4),
    "roboflow's copies": ({"{k}/a{trio}_jpg.rf.f{n}.jpg": PHOTO}, BOTH, 4),
    "masks by a letter": (FOLDERS | {"{k}/{n}m.png": MASK}, BOTH, 0),
    "masks by a number": (FOLDERS | {"{k}/{n}_1.png": MASK}, BOTH, 0),
    "images in parts": (
        {"HAM_images_part_{test:d}/{n}.png": PHOTO}
        | {"meta.csv": table("lesion_id,image_id,dx", "L{trio},{n},{k}")},
        BOTH,
        4,
    ),
    "patients' notes beside classes": (
        FOLDERS | {"a.csv": b"patient,diagnosis\nA,fox\nB,owl"},
        BOTH,
        0,
    ),
    "two columns": (in_csv("image,level", "{n}.png,{k}"), BOTH, 0),
    "a list as for MXNet": (
        STORE | {"a.lst": table("", "{back}\t{k}\t{n}.png")},
        BOTH,
        0,
    ),
    "one-hot with -1": (
        STORE
        | {
            "a.csv": table("Path,fox,owl", "{n}.png,{fox},{owl}").replace(
                b"1,0", b"1,-1", 1
            )
        },
        BOTH,
        0,
    ),
    "taxonomy": (
        in_csv("file,class,genus,species,common_name", "{n}.png,Aves,G{k},major,{k}"),
        BOTH,
        0,
    ),
    "a line break": (
        in_csv("file,label,notes", '{n}.png,"red\n{k}","one, two\nthree, four"'),
        {"red fox": 6, "red owl": 6},
        0,
    ),
    "label first": (STORE | {"a.txt": table("", "{k},images/{n}.png")}, BOTH, 0),
    "an object": (
        STORE
        | {"a.json": json.dumps({f"{r['n']}.png": r["k"] for r in ROWS}).encode()},
        BOTH,
        0,
    ),
    "utf-16": (
        STORE
        | {"a.txt": table("file\tlabel", "{n}.png\t{k}").decode().encode("utf-16")},
        BOTH,
        0,
    ),
    "a table of classes": (
        FOLDERS
        | {"classes.csv": b"Class Name (str),Icon Path (str)\nfox,icons/fox.png"},
        BOTH,
        0,
    ),
    "a table for each camera": (
        {"1/cam{fox}/{n}.png": PHOTO}
        | {
            f"1/cam{i}/seen.csv": table(
                "File,Species", "{n}.png,{k}", lambda r, i=i: r["fox"] == i
            )
            for i in (0, 1)
        },
        BOTH,
        0,
    ),
    "folders and a table": (
        {"1/{k}/{n}.png": PHOTO, "2/img/{n}.png": PHOTO, "2/img/x.png": PHOTO}
        | {"2/labels.csv": table("file,label", "{n}.png,{k}")},
        {"fox": 12, "owl": 12},
        0,
    ),
    "coco": ({"images/default/{n}.png": PHOTO, "annotations/a.json": coco()}, BOTH, 0),
    "coco camera traps": (STORE | {"a.json": coco(seq_id="trio")}, BOTH, 4),
    "cvat": (STORE | {"annotations.xml": cvat("tag")}, BOTH, 0),
    "camtrap dp": (
        STORE
        | {"media.csv": MEDIA}
        | {"observations.csv": table("mediaID,scientificName", "m{n},{k}")},
        BOTH,
        0,
    ),
    "camtrap dp events": (
        STORE | {"media.csv": MEDIA, "observations.csv": EVENTS},
        BOTH,
        4,
    ),
    "label studio's proxy": (
        studio("/storage-data/uploaded/?filepath=upload/1/0a1b2c3d-{}.png".format),
        BOTH,
        0,
    ),
    "label studio's bucket": (studio(in_bucket), BOTH, 0),
}

# The files, a line that must be on offer, and what that line then gives.
ASKED = {
    "class, then patient": (
        {"{k}/Jane {trio}/{n}.png": PHOTO},
        'images = "{class}/{group}/**"',
        BOTH,
        4,
    ),
    "patient, then class": (
        {"886{trio}/{k}/{n}.png": PHOTO},
        'images = "{group}/{class}/**"',
        BOTH,
        4,
    ),
    "numbered classes, then patients": (
        {"{fox}/P0{trio}/{n}.png": PHOTO},
        'images = "{class}/{group}/**"',
        {"0": 6, "1": 6},
        4,
    ),
    "numbered classes, then people": (
        {"1{fox}/Jane Doe{n}/a.png": PHOTO},
        'images = "{class}/{group}/**"',
        {"10": 6, "11": 6},
        12,
    ),
    "task, class, patient": (
        {"1/{k}/a{trio}/{n}.png": PHOTO},
        'images = "{task}/{class}/{group}/**"',
        BOTH,
        4,
    ),
    "kinds, then classes": (
        {"train/beasts/{k}/{n}.png": PHOTO},
        'images = "train/**/{class}/*"',
        BOTH,
        0,
    ),
    "classes in names": (
        {"train/{k}.{n}.png": PHOTO},
        'images = "**/{class}.{number}.*"',
        BOTH,
        0,
    ),
    "waiting": (
        FOLDERS | {"Not yet read/{n}.png": PHOTO},
        'unlabelled = "Not yet read"',
        BOTH,
        0,
    ),
    "waiting in a table": (
        STORE | {"a.csv": table("file,label", "{n}.png,{k}").replace(b"fox", b"TBD")},
        'unlabelled = "TBD"',
        {"owl": 6},
        0,
    ),
    "thumbnails": (
        FOLDERS | {"{k}/thumbs/{n}.png": PHOTO},
        'ignore = "**/thumbs/**"',
        BOTH,
        0,
    ),
    "crops": (FOLDERS | {"{k}/cut/{n}.png": PHOTO}, 'ignore = "**/cut/**"', BOTH, 0),
    "overlays": (
        FOLDERS | {"{k}/{n}_overlay.png": PHOTO},
        'ignore = "*_overlay.*"',
        BOTH,
        0,
    ),
    "a lone test folder": (
        FOLDERS | {"test/{n}.png": PHOTO},
        'test = "test/**"',
        BOTH,
        0,
    ),
    "loose images": (FOLDERS | {"{n}.jpg": PHOTO}, 'unlabelled = "/*.jpg"', BOTH, 0),
    "a folder beside tasks": (
        {"1/{k}/{n}.png": PHOTO, "wolf/{n}.png": PHOTO},
        'ignore = "wolf/**"',
        BOTH,
        0,
    ),
    "a list to leave out": (
        FOLDERS | {"excluded.txt": TESTED},
        'ignore = "@excluded.txt"',
        LESS,
        0,
    ),
    "three columns": (
        STORE | {"a.csv": table("", "images/{n}.png  {k}  mono")},
        "label = 2",
        BOTH,
        0,
    ),
    "two label columns": (
        in_csv("file,class,species", "{n}.png,animal,{k}"),
        'label = "species"',
        BOTH,
        0,
    ),
    "a corrected label": (
        STORE
        | {
            "labels.csv": table("file,label,true_label", "{n}.png,{k},{k}").replace(
                b"owl,owl", b"fox,owl", 1
            )
        },
        'label = "true_label"',
        BOTH,
        0,
    ),
    "flags": (
        in_csv("file,public,favourite,Tier", "{n}.png,true,false,{k}"),
        'label = "Tier"',
        BOTH,
        0,
    ),
    "a flag among classes": (
        in_csv("file,fox,owl,night", "{n}.png,{fox},{owl},{test:d}"),
        'one-hot = ["fox", "owl"]',
        BOTH,
        0,
    ),
    "a numbered split": (
        in_csv("file,label,split", "{n}.png,{k},{train}"),
        'leave-out = {"split" = "0"}',
        LESS,
        0,
    ),
    "mostly valid": (
        in_csv("file,label,valid", "{n}.png,{k},{train}"),
        'leave-out = {"valid" = "0"}',
        LESS,
        0,
    ),
    "a flag to leave out": (
        in_csv("file,label,exclude", "{n}.png,{k},{test}"),
        'leave-out = {"exclude" = "True"}',
        LESS,
        0,
    ),
    "an unknown id": (
        in_csv("file,label,tile_id", "{n}.png,{k},t{trio}"),
        'group = "tile_id"',
        BOTH,
        4,
    ),
    "boxes": (
        in_csv("file,class,xmin,ymin", "{n}.png,{k},1,2"),
        'boxes = "ignore"',
        BOTH,
        0,
    ),
    "coco's boxes": (
        STORE | {"a.json": coco([1, 2, 3, 4])},
        'boxes = "ignore"',
        BOTH,
        0,
    ),
    "cvat's boxes": (STORE | {"a.xml": cvat("box")}, 'boxes = "ignore"', BOTH, 0),
    "a file for each image": (
        FOLDERS | {"{k}/{n}.xml": b"<annotation><object>"},
        'ignore = "*.xml"',
        BOTH,
        0,
    ),
    "predictions": (
        FOLDERS | {"run3.csv": table("file,label", "{k}/{n}.png,fox")},
        'label = ""',
        BOTH,
        0,
    ),
    "two tables": (
        in_csv("file,label", "{n}.png,{k}")
        | {"old.csv": table("file,label", "{n}.png,fox")},
        'ignore = "/old.csv"',
        BOTH,
        0,
    ),
    "all images again": (
        FOLDERS | {"all/{n}.png": PHOTO},
        'ignore = "**/all/**"',
        BOTH,
        0,
    ),
    "masks in any folder": (
        {"{k}/img/{n}.png": PHOTO, "{k}/ann/{n}.png": MASK},
        'ignore = "**/ann/**"',
        BOTH,
        0,
    ),
    "unpacked twice": (
        {"set/{k}/{n}.png": PHOTO, "set/set/{k}/{n}.png": PHOTO},
        'ignore = "set/set/**"',
        BOTH,
        0,
    ),
    "numbered copies": (
        {"{k}/im{n}.png": PHOTO, "{k}/aug_{trio}_im{n}.png": PHOTO},
        'ignore = "aug_{number}_*.*"',
        BOTH,
        0,
    ),
    "a store beside classes": (
        FOLDERS | {"images/a{n}.png": PHOTO},
        'unlabelled = "images"',
        BOTH,
        0,
    ),
    "a folder in each class": (
        FOLDERS | {"{k}/more/a{n}.png": PHOTO},
        'images = "{class}/**"',
        {"fox": 12, "owl": 12},
        0,
    ),
    "one class, then people": (
        {"fox/Jane Doe{trio}/{n}.png": PHOTO},
        'images = "{class}/{group}/**"',
        {"fox": 12},
        4,
    ),
    "a second opinion": (
        STORE
        | {
            "labels.csv": table("file,label,final", "{n}.png,{k},{k}").replace(
                b"owl,owl", b"fox,owl", 1
            )
        },
        'label = "final"',
        BOTH,
        0,
    ),
    "rejected lines": (
        STORE
        | {
            "labels.csv": table("file,label,status", "{n}.png,{k},{part}").replace(
                b"PublicTest", b"rejected"
            )
        },
        'leave-out = {"status" = "rejected"}',
        LESS,
        0,
    ),
    "row numbers beside file numbers": (
        in_csv("id,nr,label", "{back},{n},{k}"),
        'file = "nr"',
        BOTH,
        0,
    ),
    "a test list within the other": (
        FOLDERS | {"test.txt": TESTED, "train.txt": table("", "{k}/{n}.png")},
        'test = "@test.txt"',
        LESS,
        0,
    ),
    "patients to test on": (
        in_csv("file,label,patient_id", "{n}.png,{k},P{trio}")
        | {"test_patients.txt": b"P1"},
        'ignore = "/test_patients.txt"',
        BOTH,
        4,
    ),
    "a split by line numbers": (
        FOLDERS | {"train_test_split.txt": table("", "x{n} {train}")},
        'ignore = "/train_test_split.txt"',
        BOTH,
        0,
    ),
    "a table of patients": (
        FOLDERS | {"a.csv": b"patient,diagnosis\nfox,ill\nowl,well"},
        'ignore = "/a.csv"',
        BOTH,
        0,
    ),
    "flags for each image": (
        {"fox/{n}.png": PHOTO, "fox/{n}.json": b'{"flags": {"ill": true}}'},
        'ignore = "*.json"',
        {"fox": 12},
        0,
    ),
    "a few corrections": (
        FOLDERS
        | {"labels.csv": b"file,label\nfox/0.png,owl\nowl/6.png,owl\nfox/1.png,fox"},
        'images = "**/{class}/*"',
        {"fox": 5, "owl": 7},
        0,
    ),
}


def lay(root, files):
    for form, content in files.items():
        for name in {form.format(**row) for row in ROWS}:
            put(root / name, content)


def read(root, **options):
    found = survey(root, build_settings({"data.size": 16}), None, **options)
    groups = {min(found.groups[file]) for file in found.labels if file in found.groups}
    return found, (found.findings.errors, Counter(found.labels.values()), len(groups))


def holds_when_written(root, found):
    description.save(root, found.proposal.description)
    again = read(root)[0]
    assert (again.findings.errors, again.tasks) == ([], found.tasks)
    assert (again.groups, again.unlabelled) == (found.groups, found.unlabelled)


@pytest.mark.parametrize("case", READ)
def test_a_clear_folder_needs_no_description(tmp_path, case):
    files, counts, groups = READ[case]
    lay(tmp_path, files)
    found, result = read(tmp_path)
    assert result == ([], counts, groups)
    accounted = found.labels | found.unlabelled | found.findings.skipped
    assert accounted.keys() >= Listing(tmp_path).images.keys()
    holds_when_written(tmp_path, found)


@pytest.mark.parametrize("case", ASKED)
def test_an_unclear_folder_stops_with_the_line_to_write(tmp_path, case):
    files, line, counts, groups = ASKED[case]
    lay(tmp_path, files)
    found = read(tmp_path)[0]
    assert not found.tasks and line in found.findings.errors[0]
    choices = [lines for _, lines in found.proposal.choices]
    for lines in choices:
        given = Description.model_validate(tomllib.loads("\n".join(lines)))
        after = propose(Listing(tmp_path), given, (), {})
        assert after.question != found.proposal.question
    [lines] = [lines for lines in choices if line in lines]
    put(tmp_path / "fedrnc.toml", "\n".join(lines).encode())
    found, result = read(tmp_path)
    assert result == ([], counts, groups)
    holds_when_written(tmp_path, found)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (in_csv("id,filename,label", "{back},{n}.tif,{k}"), "no .tif file exists"),
        (in_csv("id,image_id,label", "{back},x{n},{k}"), "no line of labels.csv"),
        (studio("/new/form?key={}".format), "no line of export.json"),
        (
            STORE | {"a.json": coco().replace(b"category_id", b"c")},
            "lacks 'category_id'",
        ),
        (STORE | {"media.csv": MEDIA}, "column of"),
        (STORE | {"labels.csv": b""}, "labels.csv is empty"),
        (FOLDERS | {"test.txt": table("", "{k}/{n}.jpg")}, "no line of test.txt"),
        (FOLDERS | {"fedrnc.toml.txt": b""}, "a description is named fedrnc.toml"),
    ],
)
def test_a_file_that_cannot_be_followed_stops_the_reading(tmp_path, files, cause):
    lay(tmp_path, files)
    errors, counts, _ = read(tmp_path)[1]
    assert cause in errors[0] and not counts


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('ignor = "x"', "did you mean ignore?"),
        ('images = "{klass}/*"', "{klass} is none of"),
        ('images = "photos/{class}/*"', "fits no file"),
        ('ignore = "../other"', "within the site's folder"),
        ('ignore = "a\\test"', "write paths with /"),
        ("ignore = *.png", "not valid TOML"),
        ("label = 0", "a column's number from 1"),
        ('label = "Art"', "has no column 'Art', only file, label"),
        ('group = "Patient"', "has no column 'Patient'"),
        ('test = "@none.txt"', "none.txt is no file in the site"),
        ('test = "@/etc/passwd"', "is no file in the site"),
    ],
)
def test_a_fault_in_a_description_is_named(tmp_path, text, cause):
    lay(tmp_path, in_csv("file,label", "{n}.png,{k}") | {"fedrnc.toml": text.encode()})
    assert cause in read(tmp_path)[1][0][0]


@pytest.mark.parametrize(
    ("name", "groups"), [("P{trio}", 4), ("Anonymous", 0), ("", 0)]
)
def test_dicom_files_are_grouped_by_their_patient(tmp_path, name, groups):
    for row in ROWS:
        values = np.asarray(noise(16, 16, row["n"]).convert("L"))
        content = dicom(values, bits=8, PatientID=name.format(**row))
        put(tmp_path / row["k"] / f"IM{row['n']}", content)
    found, result = read(tmp_path)
    assert result == ([], BOTH, groups)
    holds_when_written(tmp_path, found)
    put(tmp_path / "fedrnc.toml", b'group = ""')
    assert read(tmp_path)[1] == ([], BOTH, 0)


def test_test_images_are_read_without_their_masks_and_thumbnails(tmp_path):
    lay(tmp_path, FOLDERS | {"{k}/{n}_mask.png": MASK, "{k}/thumbs/{n}.png": PHOTO})
    with pytest.raises(UserError, match=re.escape(line := 'ignore = "**/thumbs/**"')):
        read_samples(tmp_path, Frame(16))
    put(tmp_path / "fedrnc.toml", line.encode())
    assert Counter(read_samples(tmp_path, Frame(16)).names()) == BOTH


def test_a_read_only_folder_has_its_description_elsewhere(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(description.os, "access", lambda *_: False)
    lay(root := tmp_path / "site", {"{k}/Jane {trio}/{n}.png": PHOTO})
    path = description.save(root, Description(images=["{class}/{group}/*"]))
    assert path.is_relative_to(tmp_path / "home")
    assert read(root)[1] == ([], BOTH, 4)


def test_a_stored_run_reads_as_it_did_unless_that_was_a_misreading(tmp_path):
    def resumed(name, files, form, label="{k}"):
        lay(tmp_path / name, files)
        learned = {form.format(**row): label.format(**row) for row in ROWS}
        return read(tmp_path / name, learned=learned, begun={"1"})

    found, result = resumed(
        "a", {"north{fox}/{k}/{n}.png": PHOTO}, "north{fox}/{k}/{n}.png"
    )
    assert (result, [*found.tasks]) == (([], BOTH, 0), ["north0", "north1"])
    assert "keeps the labels that it has" in found.findings.warnings[0]
    files = ASKED["two label columns"][0]
    assert resumed("b", files, "images/{n}.png", "animal")[1] == ([], {"animal": 12}, 0)

    form = "{k}/patient{trio}/{n}.png"
    assert (
        "Which folders" in resumed("c", {form: PHOTO}, form, "patient{trio}")[1][0][0]
    )
    found, result = resumed("d", READ["masks by suffix"][0], "{k}/{n}_mask.png")
    assert result == ([], BOTH, 0)
    assert (
        "had learned from 12 file(s) that are now left out"
        in found.findings.warnings[0]
    )
