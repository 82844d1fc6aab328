"""What keeps a large folder cheap: nothing is done twice, or held all at once."""

import os

import numpy as np
import pytest
from PIL import Image

from fedrnc.base.caches import check_file, check_files
from fedrnc.base.errors import UserError
from fedrnc.data_prep.own import check_cache, image_cache, searches
from fedrnc.data_prep.own.image_cache import CACHE, ImageCache
from fedrnc.data_prep.own.survey import survey
from fedrnc.data_prep.readers import dataset
from fedrnc.data_prep.readers.sources import load_dataset
from fedrnc.maths import colours, likeness
from fedrnc.settings.sections import Data, Frame
from fedrnc.strategies.checks import build_settings
from tests.pictures import noise, partition, put


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def shot(scene, light=0, turns=0):
    """Steps of `light` chain near-duplicates, and `turns` keep the colours."""
    rng = np.random.default_rng(scene)
    pixels = 32 * rng.integers(0, 8, (4, 4, 3)) + 7 * light
    return Image.fromarray(np.rot90(pixels, turns).astype(np.uint8)).resize((16, 16), 0)


def grouped(cache, files):
    pictures = [*cache.scan(files)[0].values()]
    near, labels = searches.near_groups(cache, pictures), [file[0] for file in files]
    return partition(near), partition(
        searches.with_scenes(cache, near, pictures, labels)
    )


def test_after_any_changes_the_groups_are_those_of_a_whole_search(tmp_path):
    rng, files = np.random.default_rng(0), []
    for number in range(120):
        picture = shot(*rng.integers(0, (6, 5, 4)).tolist())
        files.append(put(tmp_path / f"{'ab'[number % 2]}{number}.png", picture).name)
    cache, here = ImageCache(tmp_path, tmp_path, Frame(16)), rng.random(120) < 0.5
    for turn in range(25):
        here ^= rng.random(120) < 0.06
        files = files[::-1] if turn == 20 else files
        now = [file for file, is_here in zip(files, here, strict=True) if is_here]
        sketches = cache.sketches([p.digest for p in cache.scan(now)[0].values()])
        near = likeness.near_groups(sketches)
        scenes = likeness.with_scenes(near, sketches, np.array([f[0] for f in now]))
        assert grouped(cache, now) == (partition(near), partition(scenes))
        assert len(now) > len({*near}) > len({*scenes})


def test_only_a_new_picture_is_searched_for(tmp_path, monkeypatch):
    files = [put(tmp_path / f"{'ab'[i % 2]}{i}.png", shot(i)).name for i in range(20)]
    cache, searched = ImageCache(tmp_path, tmp_path, Frame(16)), []
    grouped(cache, files)
    near, best = likeness.candidates, colours._best
    monkeypatch.setattr(
        likeness, "candidates", lambda *a: searched.append(len(a[0])) or near(*a)
    )
    monkeypatch.setattr(
        colours, "_best", lambda *a: searched.append(a[0].shape) or best(*a)
    )
    grouped(cache, files)
    assert searched == []
    files.append(put(tmp_path / "a-new.png", shot(4, light=1)).name)
    assert grouped(cache, files)[0] == [*range(20), 4]
    assert searched == [1, (1, 11), (10, 1)]


def test_a_cache_that_vanishes_does_not_make_all_pictures_alike(tmp_path):
    files = [put(tmp_path / f"{i}.png", shot(i)).name for i in range(3)]
    pictures = (cache := ImageCache(tmp_path, tmp_path, Frame(16))).scan(files)[0]
    (tmp_path / CACHE).unlink()
    with pytest.raises(UserError, match="changed while in use"):
        searches.near_groups(cache, [*pictures.values()])


@pytest.fixture
def site(tmp_path):
    for i in range(8):
        put(tmp_path / f"site/{['cat', 'dog'][i % 2]}/{i}.png", noise(20, 20, i))
    return tmp_path / "site"


def checked(root):
    return survey(root, build_settings({"data.size": 16}), None, checking=True)


def test_a_second_check_reads_only_what_has_changed(site, monkeypatch):
    first, read, digest = checked(site), [], image_cache._digest
    monkeypatch.setattr(
        image_cache, "_digest", lambda path: read.append(path.name) or digest(path)
    )
    assert checked(site).pictures == first.pictures and read == []
    put(site / "cat/0.png", b"broken")
    put(site / "cat/2.png", noise(20, 20, 99))
    again = checked(site)
    assert sorted(read) == ["0.png", "2.png"] and "cat/0.png" in again.findings.skipped
    assert again.pictures["cat/2.png"] != first.pictures["cat/2.png"]


def test_a_check_or_a_run_erases_a_deleted_file_from_the_checks_cache(site, tmp_path):
    run = ImageCache(tmp_path, site, Frame(16))
    for file, look in (
        ("cat/0.png", lambda: checked(site)),
        ("dog/1.png", run.forget_deleted),
    ):
        traces = file.encode(), checked(site).sketches([file])[0, :99].tobytes()
        assert all(trace in check_file(site).read_bytes() for trace in traces)
        (site / file).unlink()
        look()
        assert not any(trace in check_file(site).read_bytes() for trace in traces)
    assert check_file(site).stat().st_mode & 0o077 == 0


def test_a_checks_cache_is_dropped_when_it_is_old_damaged_or_unwanted(
    site, command, monkeypatch
):
    pictures = checked(site).pictures
    os.utime(put(check_file(site / "other"), b"old"), (0, 0))
    check_file(site).write_bytes(b"damaged" * 999)
    found = checked(site)
    assert found.pictures == pictures and check_files() == []
    assert f"not cached: {check_file(site)}" in found.findings.warnings[0]
    assert checked(site).findings.warnings == [] and check_files()
    assert not command("cache --clear") and check_files() == []
    monkeypatch.setenv("FEDRNC_CACHE_GB", "0")
    assert checked(site).pictures == pictures and check_files() == []


def test_processes_find_what_threads_do_and_leave_them_large_images(site, monkeypatch):
    put(site / "cat/broken.png", b"broken")
    put(site / "cat/large.png", Image.new("L", (3600, 3600)))
    by_threads = survey(site, build_settings({"data.size": 16}), None)
    read, digest = [], image_cache._digest
    monkeypatch.setattr(
        image_cache, "_digest", lambda path: read.append(path.name) or digest(path)
    )
    monkeypatch.setattr(check_cache, "MANY", 1)
    monkeypatch.setattr(check_cache, "count_cores", lambda: 2)
    found = checked(site)
    assert (found.pictures, found.findings) == (
        by_threads.pictures,
        by_threads.findings,
    )
    assert sorted(read) == ["broken.png", "large.png"]


def test_a_benchmark_beyond_the_memory_lies_on_the_disk(site, monkeypatch):
    for i in range(8, 20):
        put(site / f"{['cat', 'dog'][i % 2]}/{i}.png", noise(20, 20, i))
    usual = load_dataset(Data(path=site, size=16))
    for limit in ("IN_MEMORY", "MAX_BYTES"):
        monkeypatch.setattr(dataset, limit, 5 * 16 * 16 * 3)
    large = load_dataset(Data(path=site, size=16))
    assert isinstance(large.train.images, np.memmap)
    assert (large.train.images == usual.train.images).all()
    assert (large.test.images == usual.test.images).all()
    with pytest.raises(UserError, match=r"GB at .*cache.*; free some space"):
        dataset.room_for(10**12, 224)
