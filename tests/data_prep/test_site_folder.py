"""A site's own folder, as people arrange and save it."""

import os
import sys
from unittest.mock import Mock

import pytest

from fedrnc.data_prep.own import image_cache
from fedrnc.data_prep.own.image_cache import CACHE, ImageCache
from fedrnc.data_prep.own.survey import survey
from fedrnc.settings.sections import Frame
from fedrnc.strategies.checks import build_settings
from tests.pictures import encoded, flat, gradient, put

CLEAN = {"1/img/a.png": "cat", "1/img/b c.png": "dög"}


def look(root, **settings):
    found = survey(
        root, build_settings({f"data.{k}": v for k, v in settings.items()}), None
    )
    return found.tasks, found.findings


def with_table(root, text, name="1/labels.csv"):
    for file in CLEAN:
        put(root / file, gradient())
    put(root / name, text if isinstance(text, bytes) else text.encode())
    return look(root)


def test_tasks_come_in_natural_order_and_may_repeat_a_class(tmp_path):
    for task in ("10", "2", "Task 1"):
        put(tmp_path / task / "cat" / "a.PNG", gradient())
    tasks, findings = look(tmp_path)
    assert [*tasks] == ["2", "10", "Task 1"]
    assert findings.errors == findings.warnings == []


def test_bad_files_are_named_and_make_no_class(tmp_path):
    put(tmp_path / "1/cat/good.png", gradient())
    put(tmp_path / "1/cat/cut.jpg", encoded(gradient(), "JPEG")[:-60])
    put(tmp_path / "1/dog/empty.png", b"")
    put(tmp_path / "1/stray.png", gradient())
    put(tmp_path / "notes.txt", b"")
    for hidden in ("1/cat/._a.jpg", "1/.DS_Store", "1/.ipynb_checkpoints/a.png"):
        put(tmp_path / hidden, encoded(gradient()))
    (tmp_path / "1/fox").mkdir()
    os.mkfifo(tmp_path / "1/cat/pipe.png")
    tasks, findings = look(tmp_path)
    assert tasks == {"1": {"1/cat/good.png": "cat"}}
    assert {warning.split()[1] for warning in findings.warnings} == {
        "1/cat/cut.jpg:",
        "1/dog/empty.png:",
        "1/stray.png:",
        "notes.txt:",
        "1/fox:",
        "1/cat/pipe.png:",
    }


@pytest.mark.parametrize(
    "text",
    [
        "file,label\nimg/a.png,cat\nimg/b c.png,dög\n",
        "\ufeffFile Name;CLASS\r\nimg\\a.png;cat\r\n.\\img\\b c.png;dög\r\n",
        "Labels, March\n\nid\tlabel\tfile\t\n"
        '1\t"cat"\timg/a.png\n\t\t\n2\tdög\timg/b c.png',
        "sep=|\nfile|label\n1/img/a.png | cat \nIMG/B C.PNG|do\u0308g\n",
        "file,label\rimg/a.png,cat\r"
        "file,label\rimg/a.png,cat\r{root}/1/img/b c.png,dög",
    ],
)
@pytest.mark.parametrize("name", ["1/Labels.CSV", "1.csv"])
def test_a_table_reads_like_a_clean_one(tmp_path, text, name):
    tasks, findings = with_table(tmp_path, text.format(root=tmp_path), name)
    assert (tasks, findings.errors) == ({"1": CLEAN}, [])


@pytest.mark.parametrize(
    "text",
    [
        "img/a.png 3\nimg/b c.png 12\n",
        "\ufeffNoisy labels\r\n\r\nimg\\a.png\t03 \r\n1/img/b c.png, 12",
    ],
)
@pytest.mark.parametrize("name", ["1/noisy_label_kv.TXT", "1.txt"])
def test_a_list_like_clothing1ms_is_a_table(tmp_path, text, name):
    tasks, findings = with_table(tmp_path, text, name)
    assert tasks == {"1": {"1/img/a.png": "3", "1/img/b c.png": "12"}}
    assert (findings.errors, len(findings.warnings)) == ([], text.count("Noisy"))


@pytest.mark.parametrize(("name", "label"), [("train.txt", "cat"), ("Labels.txt", "7")])
def test_a_stray_list_does_not_rename_class_folders(tmp_path, name, label):
    for file in ("1/cat/a.png", "1/dog/a.png"):
        put(tmp_path / file, gradient())
    put(tmp_path / "1" / name, b"cat/a.png 7\ndog/a.png 8")
    tasks, findings = look(tmp_path)
    assert tasks["1"]["1/cat/a.png"] == label
    assert (f"1/{name}" in findings.skipped) == (label == "cat")


def test_notes_are_not_a_list(tmp_path):
    tasks, findings = with_table(
        tmp_path, "img/a.png is blurry\nphotos.zip 2023\n", "1/notes.txt"
    )
    assert tasks == {} and "Which column of 1/notes.txt" in findings.errors[0]


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        ("file,label\nimg/a.png,cat, big\n", "labels.csv", "line 2"),
        ('file,label\nimg/a.png,"cat\nimg/b c.png,dög\n', "labels.csv", "not closed"),
        ("file,label,Label\nimg/a.png,cat,dog", "labels.csv", "two columns 'label'"),
        ("file,label\nimg/a.png,dög".encode("cp1252"), "labels.csv", "CSV UTF-8"),
        (b"PK", "labels.xlsx", "export its sheet as CSV"),
        ("file,label\nnone.png,cat\n", "labels.csv", "no line of 1/labels.csv names"),
    ],
)
def test_a_table_that_cannot_be_read_names_the_cause(tmp_path, content, name, cause):
    tasks, findings = with_table(tmp_path, content, f"1/{name}")
    assert tasks == {}
    assert cause in findings.errors[0]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("../../secret.png,x", "outside the site's folder"),
        ("link.png,x", "outside the site's folder"),
        ("{outside},x", "full path elsewhere"),
        ("C:\\Users\\me\\a.png,x", "full path elsewhere"),
        ("img/b c.png,", "has no label"),
        ("img/b c.png,x\nimg/b c.png,y", "several labels"),
    ],
)
def test_a_bad_line_is_named_and_no_path_leaves_the_site(tmp_path, line, reason):
    outside = put(tmp_path / "secret.png", gradient())
    (tmp_path / "site/1").mkdir(parents=True)
    (tmp_path / "site/1/link.png").symlink_to(outside)
    text = f"file,label\nimg/a.png,cat\n{line.format(outside=outside)}"
    tasks, findings = with_table(tmp_path / "site", text)
    assert tasks == {"1": {"1/img/a.png": "cat"}}
    assert any(reason in warning for warning in findings.warnings)


def test_names_that_differ_in_case_at_one_site_are_ambiguous(tmp_path):
    put(tmp_path / "1/A/x.png", gradient())
    put(tmp_path / "2/a/x.png", gradient())
    assert "'A' and 'a' differ only in letter case" in look(tmp_path)[1].errors[0]
    assert look(tmp_path, **{"case-sensitive": True})[1].errors == []


def test_a_name_over_the_limit_is_refused(tmp_path):
    put(tmp_path / "1" / ("x" * 201) / "a.png", gradient())
    assert "limit of 200 characters" in look(tmp_path)[1].errors[0]


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_CLASSES"])
def test_a_check_refuses_too_much_without_decoding_it(tmp_path, monkeypatch, limit):
    for name in "ab":
        put(tmp_path / "1" / name / "a.png", gradient())
    monkeypatch.setattr(f"fedrnc.data_prep.own.survey.{limit}", 1)
    monkeypatch.setattr(image_cache, "read_image", lambda *_: pytest.fail("decoded"))
    [error] = look(tmp_path)[1].errors
    assert "over the limit" in error


def test_images_are_decoded_once_and_erased_with_their_files(tmp_path, monkeypatch):
    root, decoded, read = tmp_path / "site", [], image_cache.read_image
    monkeypatch.setattr(
        image_cache,
        "read_image",
        lambda f, *more: decoded.append(f.name) or read(f, *more),
    )
    put(root / "a.png", flat(201))
    put(root / "b.png", flat(2))
    cache = ImageCache(tmp_path, root, Frame(16))
    cache.scan(["a.png", "b.png"])
    put(root / "b.png", gradient())
    (root / "a.png").rename(root / "moved.png")
    pictures, _ = cache.scan(["moved.png", "b.png"])
    assert sorted(decoded) == ["a.png", "b.png", "b.png"]

    pixels = bytes([201]) * 100
    cache.forget_deleted()
    assert pixels in (tmp_path / CACHE).read_bytes()
    (root / "moved.png").unlink()
    cache.forget_deleted()
    found = cache.read([(file, one.digest) for file, one in pictures.items()])[1]
    assert found.tolist() == [False, True]
    assert pixels not in (tmp_path / CACHE).read_bytes()


def test_check_prints_counts_and_problems_and_says_if_training_can_start(
    command, tmp_path, capsys
):
    put(tmp_path / "site/1/cat/a.png", gradient())
    put(tmp_path / "site/1/cat/b.png", b"")
    assert command("check site") == 0
    output = capsys.readouterr().out
    assert (
        "Task 1: 1 images, 1 classes\n        1  cat\nWarning: skipped 1/cat/b.png"
        in output
    )
    assert command("check site/1/cat") == 1
    assert "<task>/<class>/<image>" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("decisions.csv", b"file,decision,label\n1/cat/a.png,retype,fox"),
        ("1/counts.csv", b"class,count"),
        ("1/notes.xlsx", b"PK"),
    ],
)
def test_a_table_of_something_else_is_a_stray_file(tmp_path, name, content):
    put(tmp_path / "1/cat/a.png", gradient())
    put(tmp_path / "1/dog/a.png", gradient())
    put(tmp_path / name, content)
    tasks, findings = look(tmp_path)
    assert tasks == {"1": {"1/cat/a.png": "cat", "1/dog/a.png": "dog"}}
    assert (findings.errors, [w.split()[1] for w in findings.warnings]) == (
        [],
        [f"{name}:"],
    )


def test_a_begun_task_may_lose_its_images_and_keep_its_table(tmp_path):
    root, data = tmp_path / "site", build_settings({})
    with_table(root, "file,label\nimg/a.png,cat")
    for file in CLEAN:
        (root / file).unlink()
    put(root / "2/cat/a.png", gradient())
    found = survey(root, data, tmp_path, begun={"1"})
    assert found.tasks == {"2": {"2/cat/a.png": "cat"}}
    assert found.findings.errors == found.findings.warnings == []


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf8_is_skipped_on_every_scan(tmp_path):
    root, data = tmp_path / "site", build_settings({})
    for name in ("a.png", os.fsdecode(b"caf\xe9.png")):
        put(root / "1/cat" / name, gradient())
    for _ in range(2):
        found = survey(root, data, tmp_path)
        assert "not UTF-8" in found.findings.warnings[0]
        assert found.labels == {"1/cat/a.png": "cat"}


def test_a_file_that_could_not_be_read_is_tried_again(tmp_path, monkeypatch):
    put(tmp_path / "a.png", gradient())
    cache = ImageCache(tmp_path, tmp_path, Frame(16))
    with monkeypatch.context() as patch:
        patch.setattr("PIL.Image.open", Mock(side_effect=PermissionError("denied")))
        assert "denied" in cache.scan(["a.png"])[1]["a.png"]
    assert cache.scan(["a.png"])[1] == {}


def test_a_name_keeps_its_symbols_and_loses_control_codes(tmp_path):
    tasks, _ = with_table(tmp_path, "file,label\nimg/a.png,5 m² ℃\0")
    assert tasks == {"1": {"1/img/a.png": "5 m² ℃"}}


def test_plain_class_folders_are_one_task(tmp_path):
    for file in ("cat/a.png", "dog/a.png", "dog/2023/b.png", "fox/a.JPG"):
        put(tmp_path / file, encoded(gradient()))
    tasks, findings = look(tmp_path)
    assert [*tasks] == ["1"]
    assert [*tasks["1"].values()] == ["cat", "dog", "dog", "fox"]
    assert findings.errors == findings.warnings == []


def test_a_task_beside_plain_class_folders_is_ambiguous(tmp_path):
    for file in ("cat/a.png", "dog/a.png", "2/wolf/a.png"):
        put(tmp_path / file, gradient())
    assert "Which folders are the classes: 2, cat, dog" in look(tmp_path)[1].errors[0]
