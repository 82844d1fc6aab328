"""Large arrays lie in files of their own, which a save writes only if they are new."""

import os
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from fedrnc import storage
from fedrnc.base.errors import UserError
from fedrnc.storage import Table, parted, tables

ROWS = np.random.default_rng(0).random((200, 8), "f4")  # 32 bytes each


class Nothing(BaseModel):
    pass


class Killed(BaseException):
    pass


@pytest.fixture(scope="module", autouse=True)
def tiny_parts():
    with pytest.MonkeyPatch.context() as patch:
        for module in (tables, parted):
            patch.setattr(module, "SMALL", 128)
        patch.setattr(tables, "PART", 1024)
        patch.setattr(tables, "MOST_SHORT", 3)
        yield


@pytest.fixture
def path(tmp_path):
    save(path := tmp_path / "x.safetensors", rows=Table.of(ROWS), plain=np.arange(99))
    return path


def save(path, **contents):
    storage.save_parted(path, Nothing(), contents)


def load(path):
    return storage.load_parted(path, Nothing)[1]


def files_of(path):
    return {file: file.stat().st_ino for file in storage.parts_folder(path).glob("*")}


def bytes_in(folder):
    return b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 3)), max_size=5))
def test_a_table_follows_an_array_and_keeps_no_other_row(tmp_path_factory, changes):
    path, rng = tmp_path_factory.mktemp("table") / "x", np.random.default_rng(1)
    table, array, all_rows = Table.of(ROWS), ROWS, [*ROWS]
    for added, erased in changes:
        all_rows += [*(new := rng.random((added, 8), "f4"))]
        rows = rng.permutation(len(array) + added)
        rows[:erased] = -1
        table = Table.joined([table, Table.of(new)]).take(rows)
        array = np.concatenate([array, new, np.zeros((1, 8), "f4")])[rows]
        save(path, rows=table)
        table, stored = load(path)["rows"], bytes_in(path.parent)
        for index in (slice(None), slice(5, 5), 7, -1, rows[:9], (rows, slice(3))):
            np.testing.assert_array_equal(table[index], array[index], strict=True)
        assert sum(row.tobytes() in stored for row in all_rows) == array.any(1).sum()


def test_only_what_has_changed_is_written(path):
    before, contents = files_of(path), load(path)
    save(path, **contents)
    assert files_of(path) == before

    contents["plain"][0] = 7  # in place, as a method may
    more = Table.joined([contents["rows"], Table.of(ROWS[:1] + 1)])
    save(path, rows=more.take(np.arange(201)[::-1]), plain=contents["plain"])
    assert len(before.items() - files_of(path).items()) == 1
    assert load(path)["plain"][0] == 7


@pytest.mark.parametrize("links", [True, False])
def test_two_files_share_parts_and_each_keeps_its_own(path, monkeypatch, links):
    def refuse(*_):
        raise PermissionError

    if not links:
        monkeypatch.setattr(os, "link", refuse)
    save(other := path.with_name("y.safetensors"), rows=(rows := load(path)["rows"]))
    assert ({*files_of(other).values()} <= {*files_of(path).values()}) == links
    storage.remove_parted(path)
    assert {file.stem for file in path.parent.iterdir()} == {"y"}
    assert (load(other)["rows"][:] == ROWS).all() and (rows[:] == ROWS).all()
    assert not any(file.stat().st_mode & 0o77 for file in files_of(other))


@pytest.mark.parametrize("moment", range(7))
def test_a_kill_leaves_the_old_or_the_new_and_the_next_save_clears_up(path, moment):
    calls, dead = count(), []

    def dying(real):
        def call(file, *args, **options):
            if dead or (file.exists() and next(calls) == moment):
                dead.append(True)
                raise Killed
            return real(file, *args, **options)

        return call

    rows = load(path)["rows"].take(np.arange(1, 200))
    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(Path, name, dying(getattr(Path, name)))
        try:
            save(path, rows=rows, plain=np.arange(1, 99))
        except Killed:
            assert moment < 6
    first = (found := load(path))["plain"][0]
    assert (found["rows"][:] == ROWS[first:]).all()
    save(path, rows=rows)
    assert ROWS[0].tobytes() not in bytes_in(path.parent)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (Path.unlink, "is missing"),
        (lambda file: os.truncate(file, 64), "size is wrong"),
        (lambda file: file.write_bytes(file.read_bytes()[::-1]), "checksum is wrong"),
    ],
)
def test_a_damaged_part_is_refused(path, harm, message):
    harm(load(path)["rows"].parts[2].file)
    with pytest.raises(UserError, match=message):
        load(path)["rows"][:]


def test_a_reader_that_a_save_overtakes_reads_again(path, monkeypatch):
    def overtaken(*arguments):
        found = read(*arguments)
        monkeypatch.undo()
        save(path, rows=Table.of(ROWS + 1))
        return found

    read = storage.files.read
    monkeypatch.setattr(storage.files, "read", overtaken)
    assert (load(path)["rows"][:] == ROWS + 1).all()


def test_a_damaged_leftover_is_not_taken_for_a_new_part(tmp_path):
    values = np.ones((1000, 100))
    [part] = Table.written([values], tmp_path).parts
    part.file.write_bytes(bytes(values.nbytes))
    assert np.array_equal(Table.written([values], tmp_path)[:], values)


def test_what_nfs_leaves_of_a_mapped_part_stops_no_removal(tmp_path):
    (hidden := tmp_path / "kept.parts/.nfs1").mkdir(
        parents=True
    )  # it cannot be unlinked
    storage.remove_parted(tmp_path / "kept.safetensors")
    assert hidden.exists()
