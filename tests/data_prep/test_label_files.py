"""Labels as other programs export them, and what must not pass for a label."""

import json
import zipfile
from io import BytesIO

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedrnc.data_prep.own.survey import survey
from fedrnc.data_prep.readers.label_table import SUFFIXES
from fedrnc.strategies.checks import build_settings
from tests.pictures import gradient, put
from tests.programs import under_a_memory_cap

ROWS = [("001", "fox"), ("002", "fox"), ("003", "owl"), ("004", "owl")]
RIGHT = {f"{stem}.png": label for stem, label in ROWS}


def look(root, known=(), learned=None, **values):
    settings = build_settings(
        {k.replace("__", ".").replace("_", "-"): v for k, v in values.items()}
    )
    found = survey(root, settings, None, known=known, learned=learned)
    labels = {file.rpartition("/")[2]: name for file, name in found.labels.items()}
    return labels, found.findings


def images(folder):
    for name in RIGHT:
        put(folder / name, gradient())


def lines(header, form):
    rows = (
        form.format(s, k, n=int(s), fox=int(k == "fox"), owl=int(k == "owl"))
        for s, k in ROWS
    )
    return "\n".join([header, *rows]).encode()


def workbook(*sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(file := BytesIO())
    return file.getvalue()


def label_studio(stem, label):
    return {"image": f"/data/upload/3/0a1b2c3d-{stem}.png", "id": 9, "choice": label}


TABLES = {
    "ids.csv": lines("image_id,label", "{},{}"),
    "ids after a spreadsheet.csv": lines("id;breed", "{n}.0;{1}"),
    "kaggle.csv": lines("id,width,species", "{},5,{}"),
    "studio.csv": lines("choice,id,image", "{1},7,/data/local-files/?d=1/img/{0}.png"),
    "studio.json": json.dumps([label_studio(*row) for row in ROWS]).encode(),
    "_classes.csv": lines("filename, Unlabeled, fox, owl", "{0}.png, 0, {fox}, {owl}"),
    "isic.csv": lines("image,fox,owl", "{0},{fox}.0,{owl}.0"),
    "r.txt": lines('"file" "label"', '"{n}" "img/{0}.png" "{1}"'),
    "r.csv": lines('"","file","label"', '"{n}","img/{0}.png","{1}"'),
    "labels.txt": lines("", "img/{}.png\t{}"),
    "no header.csv": lines("", "img/{}.png,{}"),
    "metadata.jsonl": lines("", '{{"file_name": "img/{}.png", "label": ["{}"]}}'),
    "lists.csv": lines("file,labels", "img/{}.png,['{}']"),
    "timelapse.csv": lines("File,RelativePath,Species", "{}.png,img,{}"),
    "elsewhere.csv": lines("path,common name", "D:\\trap\\img\\{}.PNG,{}"),
    "spaces.csv": lines("file\u00a0name,label", "img/\u00a0{}.png,{}\u200b"),
    "labels.xlsx": workbook(
        [["SiteHeader"]],
        [["March"], [], ["Image", "Class"], *([int(s), k] for s, k in ROWS)],
    ),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_reads_like_the_clean_one(tmp_path, name):
    images(tmp_path / "1/img")
    put(tmp_path / "1" / name, TABLES[name])
    labels, findings = look(tmp_path)
    assert (labels, findings.errors, findings.skipped) == (RIGHT, [], {})


def with_labels(root, *names, **values):
    for i in range(len(names)):
        put(root / f"1/img/{i}.png", gradient())
    rows = (f'{i}.png,"{name}"' for i, name in enumerate(names))
    put(root / "1/labels.csv", "\n".join(["file,label", *rows]).encode())
    labels, findings = look(root, **values)
    return [labels.get(f"{i}.png") for i in range(len(names))], findings


def test_gaps_and_pairs_are_no_classes(tmp_path):
    none = ["NA", "nan", "#N/A", "NULL", "[]", "no_label", "", "fox|owl", "owl, fox"]
    real = [
        "fox",
        "owl",
        "Na",
        "None",
        "007",
        "2.0",
        "fox, red",
        "C++",
        "3+4",
        "3",
        "4",
    ]
    labels, findings = with_labels(tmp_path, *none, *real)
    assert labels == [None] * len(none) + real
    assert with_labels(tmp_path, "NA", "a|b", classes__rename="NA=NA")[0] == [
        "NA",
        None,
    ]
    assert any("(5 in all): it has no label" in w for w in findings.warnings)


def test_certain_spellings_merge_and_others_are_asked_about(tmp_path):
    names = ["1", "1.0", "red fox", "red_fox", "red\u00a0fox"]
    labels, findings = with_labels(tmp_path, *names)
    assert (labels, findings.errors) == (["1", "1"] + ["red fox"] * 3, [])
    [error] = with_labels(tmp_path, *names, "001")[1].errors
    assert "--set classes.rename=001=1" in error
    for answer in ({"classes__rename": "001=1"}, {"data__case_sensitive": True}):
        assert with_labels(tmp_path, *names, "001", **answer)[1].errors == []


def test_what_a_run_has_learned_as_classes_stays_so(tmp_path):
    names = ["1", "1.0", "001", "NA", "a|b", "fox\u200b", "red_fox"]
    labels, findings = with_labels(tmp_path, *names, "red fox", known=names)
    assert (labels, findings.errors) == ([*names, "red_fox"], [])


def test_of_two_label_columns_either_can_be_chosen_for_all_sites(tmp_path):
    images(tmp_path / "1/img")
    put(
        tmp_path / "1/a.csv", lines("shot,class,species,Tier", "{0}.png,animal,{1},{1}")
    )
    assert "Which column of 1/a.csv" in look(tmp_path)[1].errors[0]
    for column in ("Species", "tier"):
        assert (
            look(tmp_path, data__file_column="shot", data__label_column=column)[0]
            == RIGHT
        )
    [error] = look(tmp_path, data__file_column="shot", data__label_column="x")[1].errors
    assert "no column 'x', only shot, class, species, Tier" in error


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("1/a.csv", lines("file,animal", "cam1/{}.png,{}"), 'label = "animal"'),
        ("1/a.csv", "file,label\n001.png,é\n002.png,é".encode("cp1252"), "CSV UTF-8"),
        ("1/a.ods", b"PK", "is not read"),
        (
            "coco.json",
            json.dumps({"images": [*RIGHT]}).encode(),
            "no line of coco.json",
        ),
        ("1/a.csv", TABLES["ids.csv"], "it fits 1/cam1/001.png, 1/cam2/001.png"),
        ("1/a.csv", b"file,label\n", "has a header but no line below it"),
    ],
)
def test_a_label_file_that_is_not_read_stops_the_run(tmp_path, name, content, cause):
    for camera in ("cam1", "cam2"):
        images(tmp_path / "1" / camera)
    put(tmp_path / name, content)
    labels, findings = look(tmp_path)
    assert labels == {} and cause in findings.errors[0]


def class_folders(task):
    for name, label in RIGHT.items():
        put(task / label / name, gradient())


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("1/cameras.csv", "caméra;lieu\nA;forêt".encode("cp1252")),
        ("1/dates.csv", lines("file,taken", "{}.png,2026")),
        ("1/stations.xlsx", workbook([["name", "species"], ["A", "fox"]])),
        ("sample_submission.csv", lines("file,label", "{}.png,0")),
        ("#recycle/cat/x.png", b""),
        ("$RECYCLE.BIN/cat/x.png", b""),
    ],
)
def test_other_files_leave_class_folders_alone(tmp_path, name, content):
    class_folders(tmp_path / "1")
    put(tmp_path / name, content)
    labels, findings = look(tmp_path)
    assert (labels, findings.errors) == (RIGHT, [])


@pytest.mark.parametrize("task", ["", "1/"])
def test_test_folders_are_not_trained_on(tmp_path, task):
    class_folders(tmp_path / f"{task}train")
    for part in ("Valid", "test"):
        put(tmp_path / f"{task}{part}/fox/x.png", gradient())
    labels, findings = look(tmp_path)
    assert labels == RIGHT and len(findings.warnings) == 2


def test_test_rows_are_not_trained_on_and_a_train_may_be_a_class(tmp_path):
    images(tmp_path / "a/1/img")
    put(
        tmp_path / "a/1/a.csv",
        lines("file,label,split", "{}.png,{},train")[:-5] + b"test",
    )
    assert [*look(tmp_path / "a")[0]] == [*RIGHT][:3]
    for name in ("train", "valid", "bus"):
        put(tmp_path / "b" / name / f"{name}.png", gradient())
    assert sorted(look(tmp_path / "b")[0].values()) == ["bus", "train", "valid"]


def test_a_name_that_two_files_have_is_not_guessed(tmp_path):
    images(tmp_path / "1/a")
    put(tmp_path / "1/b/001.png", gradient())
    put(tmp_path / "1/labels.csv", TABLES["ids.csv"] + b"\nc/002.png,owl")
    labels, findings = look(tmp_path)
    assert labels == {name: RIGHT[name] for name in [*RIGHT][1:]}
    assert "fits both '1/a/001.png' and '1/b/001.png'" in str(findings.warnings)


def test_a_linked_folder_is_read_and_a_broken_link_is_named(tmp_path):
    images(tmp_path / "elsewhere")
    put(tmp_path / "site/1/labels.csv", TABLES["no header.csv"])
    (tmp_path / "site/1/img").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "site/2").symlink_to(tmp_path / "unmounted")
    labels, findings = look(tmp_path / "site")
    assert labels == RIGHT
    assert findings.warnings == ["skipped 2: it is a link to something that is missing"]


PIECES = [
    *",;|\t \n\r\"'[]{}:/\\\0",
    "file",
    "label",
    "001.png",
    "img",
    "fox",
    "1",
    "0",
    "..",
]


@given(
    st.lists(st.sampled_from(PIECES), max_size=30),
    st.sampled_from([*TABLES]),
    st.data(),
)
def test_no_table_crashes_the_reader_or_names_another_file(
    tmp_path_factory, pieces, name, data
):
    root, whole = tmp_path_factory.mktemp("fuzz"), TABLES[name]
    images(root / "1/img")
    start, end = sorted(data.draw(st.integers(0, len(whole))) for _ in range(2))
    put(root / "1" / name, whole[:start] + "".join(pieces).encode() + whole[end:])
    labels, findings = look(root)
    assert labels.keys() <= RIGHT.keys()
    assert labels or findings.errors


def test_too_large_a_table_is_refused_under_a_cap_on_memory(tmp_path):
    for kind in SUFFIXES:
        with put(tmp_path / kind[1:] / f"labels{kind}", b"").open("wb") as file:
            file.truncate(2**31)
    with zipfile.ZipFile(
        tmp_path / "xlsx/labels.xlsx", "w", zipfile.ZIP_DEFLATED
    ) as book:
        book.writestr("xl/sharedStrings.xml", bytes(60 * 2**20))
    code = """
        from fedrnc.base.errors import UserError
        from fedrnc.data_prep.readers.label_table import read_label_table
        for file in folder.glob("*/*"):
            try:
                read_label_table(file)
            except UserError as error:
                print(error)
    """
    said = under_a_memory_cap(code, tmp_path)
    assert ["over the limit of" in line for line in said] == [True] * len(SUFFIXES)


def test_a_row_number_never_stands_in_for_a_mistyped_file(tmp_path):
    images(tmp_path / "1/img")
    text = "id,file,label\n4,img/001.png,fox\n3,img/002.png,fox\n2,img/oo3.png,owl"
    put(tmp_path / "1/labels.csv", text.encode())
    assert look(tmp_path)[0] == {"001.png": "fox", "002.png": "fox"}


def test_a_line_on_a_missing_file_labels_no_other(tmp_path):
    images(tmp_path / "1/CAM1")
    rows = ["File,RelativePath,Species", "001.png,CAM1,fox", "002.png,CAM2,owl"]
    put(tmp_path / "1/trap.csv", "\n".join(rows).encode())
    assert look(tmp_path)[0] == {"001.png": "fox"}


@pytest.mark.parametrize(
    "content",
    [lines("filename,species", "{}.png,tomato"), lines("file,day,night", "{}.png,1,0")],
)
def test_a_table_that_may_only_describe_class_folders_is_asked_about(tmp_path, content):
    class_folders(tmp_path / "1")
    put(tmp_path / "1/plants.csv", content)
    assert "(fox, owl) or does 1/plants.csv give" in look(tmp_path)[1].errors[0]
    learned = {f"1/{label}/{name}": label for name, label in RIGHT.items()}
    labels, findings = look(tmp_path, learned=learned)
    assert (labels, findings.errors) == (RIGHT, [])


def test_stray_images_do_not_make_a_task_a_class(tmp_path):
    class_folders(tmp_path / "1")
    for i in range(3):
        put(tmp_path / f"1/stray-{i}.png", gradient())
    assert look(tmp_path)[0] == RIGHT
