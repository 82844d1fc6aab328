"""With `fedrnc-sums`, a resume equals a new run on the same folders and decisions."""

import json
import shutil
import sqlite3
import stat
from functools import partial
from itertools import count

import numpy as np
import pytest

from fedrnc import storage
from fedrnc.base.caches import feature_files
from fedrnc.base.errors import UserError
from fedrnc.data_prep.own import image_cache
from fedrnc.data_prep.readers import dataset
from fedrnc.learning.backbones.feature_pass import FeaturePass
from fedrnc.maths import likeness
from fedrnc.predict import Model
from fedrnc.results import streamed
from fedrnc.review.status import site_status
from fedrnc.review.verdicts import Status, StoredSite
from fedrnc.site.store.state import STATE, SiteState
from fedrnc.storage import parted, tables
from tests import farm
from tests.grid import DirectGrid, request_in, run
from tests.pictures import put

QUICK = {"method": "fedrnc-sums", "fedrnc-sums.exchanges": 6, "fedrnc.min-samples": 3}
NORTH = [f"1/red/blue-{i}.png" for i in range(100, 104)]


class Life:
    """Three sites after their first run. `west` calls the blue squares `navy`."""

    def __init__(self, folder, frozen):
        self.folder, self.sites, self.out = folder, folder / "sites", folder / "run"
        self.north, self.state = self.sites / "north", self.out / "sites/north"
        self.values, self.numbers = frozen | QUICK | {"tasks": None}, count()
        farm.add(self.north / "1/red", "red", 12)
        farm.add(self.north / "1/red", "blue", 4, start=100)
        farm.add(self.north / "2/green", "green", 12)
        farm.add(self.sites / "south/1/red", "red", 12, start=20)
        farm.add(self.sites / "south/1/blue", "blue", 12)
        farm.add(self.sites / "west/navy", "blue", 12, start=40)
        farm.add(self.sites / "west/only-here", "grey", 12, start=40)
        self.first = self.run(self.out)

    def run(self, out, values=None, resume=False, **options):
        values = self.values | {"data.sites": str(self.sites)} | (values or {})
        gone = values.get("federation.forget", "").split(",")
        sites = [site for site in self.sites.iterdir() if site.name not in gone]
        self.grid = DirectGrid.simulating(len(sites), **options)
        return run(out, values, self.grid, resume)

    def resume(self, values=None, **options):
        return self.run(self.out, values, resume=True, **options)

    def fresh(self, values=None):
        return self.run(self.folder / f"fresh-{next(self.numbers)}", values)

    def resume_as_fresh(self, values=None):
        ours, fresh = self.resume(values), self.fresh(values)
        for key in ("weights_sha256", "classes", "accuracy", "interval", "warnings"):
            assert ours[key] == fresh[key]
        return ours

    def decide(self, *lines):
        return farm.decide(self.folder, self.state, lines)


@pytest.fixture
def life(tmp_path, frozen):
    return Life(tmp_path, frozen)


def has(folder, content):
    return any(content in f.read_bytes() for f in folder.rglob("*") if f.is_file())


CHANGES = {
    "added": lambda n: farm.add(n / "1/red", "red", 3, start=200),
    "added class": lambda n: farm.add(n / "1/stone", "grey", 6, start=200),
    "relabelled": lambda n: [farm.move(n, f, f.replace("red", "blue")) for f in NORTH],
    "deleted": lambda n: [(n / file).unlink() for file in NORTH],
    "replaced": lambda n: [put(n / f, farm.square("red", 300)) for f in NORTH],
    "task renamed to come first": lambda n: (n / "2").rename(n / "0"),
    "task at a site that had fewer": lambda n: farm.add(n / "../south/2/a", "grey", 6),
    "new site": lambda n: farm.add(n / "../east/a", "green", 6, start=200),
}


@pytest.mark.parametrize("change", CHANGES)
def test_after_a_change_one_resume_equals_a_new_run(life, change):
    CHANGES[change](life.north)
    result = life.resume_as_fresh()
    assert result["weights_sha256"] != life.first["weights_sha256"]
    assert life.resume()["work"] == result["work"]  # and then it is up to date


def test_only_changed_files_are_decoded_and_a_change_costs_one_fit(life, monkeypatch):
    decoded, read = [], image_cache.read_image
    monkeypatch.setattr(
        image_cache, "read_image", lambda f, *a: decoded.append(f.name) or read(f, *a)
    )
    farm.move(life.north, NORTH[0], "1/blue/moved.png")
    farm.add(life.north / "1/red", "red", 1, start=200)
    life.resume()
    assert decoded == ["red-200.png"]
    phases = [order.phase for order in map(request_in, life.grid.sent) if order]
    assert phases.count("moments") == 3


def test_one_new_file_is_read_once_even_if_the_cache_is_full(life, monkeypatch):
    size = (life.state / image_cache.CACHE).stat().st_size
    monkeypatch.setattr(image_cache, "cache_limit", lambda: size)
    calls = []
    for owner, name in (
        *((image_cache, "_digest"), (image_cache, "read_image")),
        *((likeness, "sketch"), (FeaturePass, "__call__")),
    ):
        spy = partial(
            lambda f, *a: calls.append(f.__name__) or f(*a), vars(owner)[name]
        )
        monkeypatch.setattr(owner, name, lambda *a, spy=spy: spy(*a))
    farm.add(life.north / "1/red", "red", 1, start=977)
    life.resume()
    assert calls == ["_digest", "read_image", "sketch", "__call__"]
    assert not has(life.state, farm.square("blue", 100).tobytes()[:200])  # made way

    calls.clear()  # A new run without pixels finds the features by their keys.
    monkeypatch.setattr(image_cache, "cache_limit", lambda: 0)
    life.fresh()
    assert calls.count("read_image") == len([*life.sites.rglob("*.png")])


def test_a_frozen_run_holds_no_pixels_of_its_test_folder(life, monkeypatch):
    for colour in ("red", "blue"):
        farm.add(life.folder / "test" / colour, colour, 5, start=300)
    monkeypatch.setattr(dataset, "MAX_BYTES", 9 * 16 * 16 * 3)
    monkeypatch.setattr(streamed, "CHUNK", 4)
    monkeypatch.setattr("fedrnc.site.folder.own_data.CHUNK", 4)
    result = life.fresh({"data.test": str(life.folder / "test")})
    assert result["test_split"] == "the class folders of data.test"
    model, files = Model(life.folder / "fresh-0"), [*life.folder.glob("test/*/*")]
    found = zip(model.predict(files), files, strict=True)
    assert result["accuracy"] == 10 * sum(p.label == f.parent.name for p, f in found)


def test_a_full_cache_is_named_and_the_server_hears_no_path(life, monkeypatch, capsys):
    def connect(path, connect=sqlite3.connect, **options):
        db = connect(path, **options)
        if "features-" in str(path):
            db.execute("PRAGMA max_page_count = 3")
        return db

    monkeypatch.setenv("XDG_CACHE_HOME", str(life.folder / "full"))
    monkeypatch.setattr(sqlite3, "connect", connect)
    monkeypatch.setattr("fedrnc.client_app._launched", lambda _: True)
    with pytest.raises(UserError, match="the disk of its cache is full") as error:
        life.fresh()
    assert f"the disk is full at {feature_files()[0]};" in capsys.readouterr().out
    assert "features-" not in str(error.value)


def test_decisions_take_effect_outlive_the_run_and_can_be_withdrawn(life):
    life.decide(*(f"{file},retype,teal" for file in NORTH[:3]), f"{NORTH[3]},exclude,")
    decided = life.resume_as_fresh()
    assert "teal" in decided["classes"]
    assert Model(life.out).probabilities([life.north / NORTH[0]]).min() > 0
    fresh = farm.verdicts(life.folder / "fresh-0/sites/north")
    assert [fresh[file].suggested for file in NORTH] == ["teal"] * 3 + [""]

    life.decide(*(f"{file},Withdraw," for file in NORTH))
    assert life.resume_as_fresh()["weights_sha256"] == life.first["weights_sha256"]


def test_a_decision_follows_its_file_and_no_other(life, caplog):
    shutil.copy(life.north / "1/red/red-0.png", life.north / "2/green/copy.png")
    life.resume()
    life.decide(*(f"{file},retype,blue" for file in NORTH), "2/green/copy.png,exclude,")
    farm.move(life.north, NORTH[0], "1/red/deep/renamed.png")
    farm.move(life.north, NORTH[1], "2/green/moved.png")
    put(life.north / NORTH[2], farm.square("red", 300))  # another picture
    (life.north / "2/green/copy.png").unlink()
    life.resume_as_fresh()
    ruled = (Status.DECIDED, Status.EXCLUDED)
    found = {f for f, v in farm.verdicts(life.state).items() if v.status in ruled}
    assert found == {"1/red/deep/renamed.png", "2/green/moved.png", NORTH[3]}
    assert "outranks the new label of 2/green/moved.png" in caplog.text


def test_a_deleted_file_leaves_no_copy_feature_or_name(life):
    put(life.north / "1/red/secret.png", picture := farm.square("grey", 9876))
    life.resume()
    site = StoredSite(life.state)
    [sample] = [s for s in site.samples if "secret" in s.file]
    feature = site.state.by_row["features"][site.samples.index(sample)].tobytes()
    traces = (feature, picture.tobytes()[:200], b"secret")
    assert all(has(life.out, trace) for trace in traces)
    assert has(feature_files()[0].parent, feature)

    (life.north / sample.file).unlink()
    life.resume()
    assert not any(has(life.out, trace) for trace in traces)
    assert not has(feature_files()[0].parent, feature)


def test_features_in_parts_are_written_once_and_erased_with_their_file(
    tmp_path, frozen, monkeypatch
):
    def parts():
        table = SiteState.load(life.state).by_row["features"]
        return {part.file.stat().st_ino: len(part.values) for part in table.parts}

    for module in (tables, parted):
        monkeypatch.setattr(module, "SMALL", 32)
    life = Life(tmp_path, frozen)
    first = parts()
    put(life.north / "1/red/secret.png", farm.square("grey", 9876))
    life.resume_as_fresh()
    assert [size for _, size in parts().items() - first.items()] == [1]
    assert sum(first.values()) == 28 and first.items() < parts().items()

    state = SiteState.load(life.state)
    feature = state.by_row["features"][0].tobytes()
    (life.north / state.samples[0].file).unlink()
    life.resume()
    assert sum(parts().values()) == 28 and not has(life.out, feature)


def test_a_state_with_all_its_arrays_in_one_file_goes_on(life):
    state = SiteState.load(life.state)
    rows = {name: state.by_row[name][:] for name in ("samples", "features")}
    records = {"buffer": {"images": state.buffer}, "ledger": vars(state.ledger)}
    storage.save_records(life.state / STATE, state.header, records | {"rows": rows})
    np.testing.assert_equal(
        SiteState.load(life.state).by_row["groups"], state.by_row["groups"][:]
    )
    farm.add(life.north / "1/red", "red", 1, start=200)
    life.resume_as_fresh()


def test_a_gone_task_stays_as_features_until_it_is_forgotten(life, command, capsys):
    assert "still has its files" in command("forget run/sites/north 2")
    site = StoredSite(life.state)
    feature = site.state.by_row["features"][-1].tobytes()
    shutil.rmtree(life.north / "2")
    assert command("keep run/sites/north 2") == 0
    assert command("status run") == 0
    assert "The 12 images of task 2 are gone" in capsys.readouterr().out
    assert command("cache --clear run") == 0
    for values in ({"classes.drop": "green"}, {"classes.drop": None}):
        result = life.resume(values)
    assert result["weights_sha256"] == life.first["weights_sha256"]
    assert result["accuracy"] == life.first["accuracy"]

    assert "no task '3' whose images are gone; those of 2" in command(
        "forget run/sites/north 3"
    )
    assert command("forget run/sites/north 2") == 0
    assert not has(life.out, feature) and not has(life.out, b"green-0.png")
    assert site_status(life.state)["resume"]
    assert "green" not in life.resume_as_fresh()["classes"]


def test_two_names_for_one_class_are_noticed_merged_and_parted_again(life):
    [warning] = [w for w in life.first["warnings"] if "look the same" in w]
    assert "'navy' at west and 'blue' at south" in warning
    merged = life.resume_as_fresh({"classes.rename": "NAVY = blue, only-here=stone"})
    assert merged["classes"] == ["red", "blue", "stone", "green"]
    assert not any("look the same" in warning for warning in merged["warnings"])
    assert life.resume()["classes"] == merged["classes"]  # the run remembers

    values = {"classes.rename": "navi=blue", "classes.drop": "red"}
    dropped = life.resume_as_fresh(values)
    assert "red" not in dropped["classes"]
    assert "no site has a class 'navi'; did you mean navy?" in dropped["warnings"][0]
    undone = life.resume(dict.fromkeys(values))
    assert undone["weights_sha256"] == life.first["weights_sha256"]


def test_a_forgotten_site_leaves_nothing_but_a_record(life, tmp_path):
    with pytest.raises(UserError, match="no site 'wets'; did you mean west"):
        life.resume({"federation.forget": "wets"})
    assert has(life.out, b"only-here")
    result = life.resume({"federation.forget": "west"})
    assert not has(life.out, b"only-here") and not has(life.out, b"navy")
    assert not (life.out / "sites/west").exists()
    assert [*result["forgotten"]] == ["west"]

    shutil.move(life.sites / "west", tmp_path / "west")
    never = life.fresh()
    differ = {key for key in never if never[key] != result[key]}
    assert differ <= {
        "config",
        "forgotten",
        "model",
        "seconds",
        "bytes_down",
        "bytes_up",
    }

    shutil.move(tmp_path / "west", life.sites / "west")
    again = run(
        life.out,
        {"federation.forget": "south", "tasks": None},
        DirectGrid.simulating(1),
        True,
    )
    assert [*again["forgotten"]] == ["south", "west"]


@pytest.mark.parametrize("stop_at", [1, 3, 6])
def test_files_may_change_while_a_fit_is_interrupted(life, stop_at):
    def stop(message, answer):
        reply = answer()
        if request_in(message) and next(orders) == 3 * stop_at - 2:
            raise KeyboardInterrupt
        return reply

    orders = count(1)
    CHANGES["added class"](life.north)
    with pytest.raises(KeyboardInterrupt):
        life.resume(intercept=stop)
    CHANGES["relabelled"](life.north)
    life.resume_as_fresh()


def test_status_says_what_a_resume_would_do_and_what_a_site_gained(
    life, command, capsys
):
    def status(folder):
        capsys.readouterr()
        assert command(f"status {folder} --json") == 0
        return json.loads(capsys.readouterr().out)

    assert (status("run")["finished"], status("run")["resume"]) == (True, "")
    CHANGES["added"](life.north)
    farm.move(life.north, NORTH[0], "1/blue/a.png")
    (life.north / NORTH[1]).unlink()
    life.decide(f"{NORTH[2]},exclude,")
    site = status("run/sites/north")
    assert site["changes"] == {
        "added": 3, "relabelled": 1, "moved": 0, "deleted": 1, "decided": 1
    }  # fmt: skip
    assert "3 new file(s)" in status("run")["resume"]
    life.resume()
    assert status("run")["resume"] == ""

    assert status("run/sites/south")["gain"]["alone"] == 100
    assert not any(
        b"alone" in r.content["header"]["json"].encode() for r in life.grid.received
    )


def test_only_its_owner_can_read_a_sites_state(life):
    life.decide(f"{NORTH[0]},exclude,")
    for path in [life.state, *life.state.iterdir()]:
        path.chmod(path.stat().st_mode | 0o044)  # as format 1 left them
    life.resume()
    paths = [life.state, *life.state.glob("*.s*")]
    assert len(paths) == 6
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in paths)


def test_the_caches_keep_to_their_limit(tmp_path, frozen, monkeypatch):
    unlimited = Life(tmp_path / "a", frozen)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("FEDRNC_CACHE_GB", "0.00002")
    limited = Life(tmp_path / "b", frozen)
    assert limited.first["weights_sha256"] == unlimited.first["weights_sha256"]
    assert sum(file.stat().st_size for file in feature_files()) <= 20_000
    pixels = farm.square("green", 11).tobytes()[:200]
    assert has(unlimited.state, pixels) and not has(limited.state, pixels)
    assert len(SiteState.load(limited.state).by_row["features"]) == 28


def test_a_site_that_forgets_everything_is_erased_and_stays_so(life, command):
    for file in life.north.rglob("*.png"):
        file.unlink()
    assert command("forget run/sites/north 1 2") == 0
    emptied = life.resume()
    assert not has(life.state, b"green-0.png")
    for task in life.north.iterdir():
        shutil.rmtree(task)
    assert life.resume()["work"] == emptied["work"]
    shutil.rmtree(life.north)
    assert life.fresh()["weights_sha256"] == emptied["weights_sha256"]


def test_a_sites_only_task_can_be_forgotten(life, command):
    for folder in (life.sites / "west").iterdir():
        shutil.rmtree(folder)
    assert command("forget run/sites/west 1") == 0
    assert not has(life.out / "sites", b"only-here/")
    assert not has(life.out / "sites/west", farm.square("grey", 40).tobytes()[:200])
    assert "navy" not in life.resume()["classes"]


def test_freeing_the_disk_changes_nothing(life, command):
    farm.add(life.north / "2/red", "red", 12, start=200)
    before = life.resume()
    shutil.rmtree(life.north / "2")
    assert command("keep run/sites/north 2") == 0
    assert life.resume()["work"] == before["work"]


def test_a_site_that_lost_its_state_is_fitted_anew(life):
    shutil.rmtree(life.out / "sites/south")
    for i in range(5):
        farm.move(life.sites / "south/1", f"blue/blue-{i}.png", f"red/{i}.png")
    assert life.resume_as_fresh()["weights_sha256"] != life.first["weights_sha256"]


def test_a_subfolder_does_not_turn_plain_classes_into_tasks(life):
    farm.add(life.sites / "west/navy/march", "blue", 5, start=200)
    assert "march" not in life.resume_as_fresh()["classes"]
    for file in (life.sites / "west/navy").glob("*.png"):
        file.rename(file.parent / "march" / file.name)
    classes = life.resume()["classes"]
    assert {"navy", "only-here"} <= {*classes} and "march" not in classes
    with pytest.raises(UserError, match="Which folders are the classes"):
        life.fresh()


def test_a_task_outlasts_its_folder_while_the_run_starts_over(life, command):
    def stop(message, answer):
        if (order := request_in(message)) and order.phase == "screening":
            raise KeyboardInterrupt
        return answer()

    with pytest.raises(KeyboardInterrupt):
        life.resume({"federation.forget": "west"}, intercept=stop)
    shutil.rmtree(life.north / "2")
    assert command("keep run/sites/north 2") == 0
    assert "green" in life.resume({"federation.forget": "west"})["classes"]


def test_the_whole_first_task_may_be_dropped(life):
    result = life.resume_as_fresh({"classes.drop": "red,blue,navy,only-here"})
    assert result["classes"] == ["green"]
    assert "accuracy means nothing" in result["warnings"][0]


def test_changed_test_images_are_scored_again(life):
    farm.add(life.folder / "test/red", "red", 2, start=200)
    farm.add(life.folder / "test/red", "green", 2, start=200)
    values, out = {"data.test": str(life.folder / "test")}, life.folder / "tested"
    assert life.run(out, values)["accuracy"] == 50
    for file in life.folder.glob("test/red/green*"):
        file.unlink()
    assert life.run(out, values, resume=True)["accuracy"] == 100


def test_a_decision_follows_a_file_that_is_saved_anew_and_then_moved(life):
    life.decide(f"{NORTH[0]},retype,blue")
    farm.square("blue", 100).save(life.north / NORTH[0], compress_level=0)
    life.resume()
    farm.move(life.north, NORTH[0], "1/red/renamed.png")
    life.resume()
    assert farm.verdicts(life.state)["1/red/renamed.png"].status == Status.DECIDED
