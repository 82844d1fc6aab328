"""A task or site that is suddenly empty sends and erases nothing, until it is told."""

import shlex
import shutil

import pytest
from safetensors.numpy import load_file

from fedrnc.base.caches import database, feature_files
from fedrnc.base.errors import UserError
from fedrnc.review.outputs import write_review
from fedrnc.review.status import site_status
from fedrnc.review.verdicts import StoredSite
from fedrnc.site.folder.forget import forget_tasks, keep_tasks
from tests import farm
from tests.grid import DirectGrid, request_in, run
from tests.pictures import put

REFIT = {"method": "fedrnc-sums", "fedrnc-sums.exchanges": 2, "fedrnc.min-samples": 3}
INCREMENTAL = {"method": "replay", "train.rounds": 1}
METHODS = pytest.mark.parametrize(
    "method", [REFIT, INCREMENTAL], ids=["refit", "incremental"]
)


class Federation:
    """After a first run. `north` has two tasks, and `west` plain class folders."""

    def __init__(self, folder, values, deployed=False):
        self.folder, self.sites, self.deployed = folder, folder / "sites", deployed
        self.values = values | {"tasks": None}
        farm.add(self.sites / "north/1/red", "red", 6)
        farm.add(self.sites / "north/2/green", "green", 6)
        farm.add(self.sites / "west/blue", "blue", 6)
        farm.add(self.sites / "west/grey", "grey", 6)
        backbones = f'backbones = ["{values["model.name"]}"]\nsecure-sum = false'
        self.policy = put(folder / "policy.toml", backbones.encode())
        self.first = self.run(resume=False)

    def run(self, values=None, resume=True, out="run", **options):
        values = self.values | (values or {})
        if self.deployed:
            nodes = {
                i: {"site": n, "data": str(self.sites / n), "state": str(self.state(n))}
                | {"policy": str(self.policy)}
                for i, n in enumerate(("north", "west"))
            }
            self.grid = DirectGrid(nodes, **options)
        else:
            self.grid = DirectGrid.simulating(len([*self.sites.iterdir()]), **options)
            values["data.sites"] = str(self.sites)
        return run(self.folder / out, values, self.grid, resume)

    def state(self, site):
        return self.folder / ("states" if self.deployed else "run/sites") / site

    def folders(self, site):
        return StoredSite(self.state(site)).folders

    def stored(self):
        """All that must outlast a stop. A plan notes that its site waits."""
        found = {
            (file, name): array.tobytes()
            for kind in ("state.*", "model.safetensors")
            for file in self.folder.rglob(kind)
            for name, array in load_file(file).items()
        }
        caches = dict.fromkeys(self.folder.rglob("images-*"), "images")
        for file, table in (
            caches | dict.fromkeys(feature_files(), "features")
        ).items():
            with database(file) as db:
                found[file] = {*db.execute(f"SELECT * FROM {table}")}
        return found

    def has(self, content):
        files = (
            f for f in self.folder.rglob("*") if f.is_file() and f.suffix != ".png"
        )
        return any(content in file.read_bytes() for file in files)


def unlink_images(folder):
    for file in folder.rglob("*.png"):
        file.unlink()


def empty(folder):
    shutil.rmtree(folder)
    folder.mkdir()


FORMS = [
    ("north/2", shutil.rmtree),
    ("north/2", empty),
    ("north/2", unlink_images),
    ("north", empty),
    ("west", empty),
    ("west", unlink_images),
    ("west", shutil.rmtree),
]


@METHODS
@pytest.mark.parametrize("deployed", [False, True], ids=["simulated", "deployed"])
def test_the_run_stops_and_loses_nothing(tmp_path, frozen, method, deployed):
    federation = Federation(tmp_path, frozen | method, deployed)
    sites, before = federation.sites, federation.stored()
    shutil.copytree(sites, tmp_path / "disk")
    for place, lose in FORMS:
        site = place.partition("/")[0]
        lose(sites / place)
        with pytest.raises(UserError, match=f"{site}.* gone"):
            federation.run()
        assert not any(map(request_in, federation.grid.sent))
        write_review(StoredSite(federation.state(site)), tmp_path / "review")
        assert site_status(federation.state(site))["missing"]
        assert federation.stored() == before
        shutil.copytree(tmp_path / "disk", sites, dirs_exist_ok=True)
    assert federation.run()["work"] == federation.first["work"]


@METHODS
def test_the_message_gives_both_commands(tmp_path, frozen, method, command):
    federation = Federation(tmp_path, frozen | method)
    shutil.rmtree(federation.sites / "north/2")
    _, forget, _, keep, _ = command("run --resume --out run").split("`")
    assert shlex.split(keep) == ["fedrnc", "keep", str(federation.state("north")), "2"]
    assert command(keep.removeprefix("fedrnc")) == 0
    assert federation.run()["work"] == federation.first["work"]
    assert federation.has(b"green-0.png")
    assert command(forget.removeprefix("fedrnc")) == 0
    assert not federation.has(b"green-0.png")
    assert ("green" in federation.run()["classes"]) == (method is INCREMENTAL)


@pytest.mark.parametrize("first", [forget_tasks, keep_tasks])
def test_an_answer_on_one_task_leaves_the_other_as_it_is(tmp_path, frozen, first):
    federation = Federation(tmp_path, frozen | REFIT)
    empty(federation.sites / "north")
    assert first(federation.folders("north"), ["1"]) == 6
    assert federation.has(b"red-0.png") == (first is keep_tasks)
    assert federation.has(farm.square("green").tobytes()[:200])
    with pytest.raises(UserError, match="task 2 are gone"):
        federation.run()
    keep_tasks(federation.folders("north"), ["2"])
    classes = federation.run({"classes.rename": "blue=navy"})["classes"]
    assert {*classes} - {"navy", "grey"} == {"green", *["red"] * (first is keep_tasks)}


@METHODS
@pytest.mark.parametrize("lose", [shutil.rmtree, empty])
def test_the_run_can_go_on_without_the_site(tmp_path, frozen, method, lose):
    federation = Federation(tmp_path, frozen | method)
    lose(federation.sites / "west")
    classes = federation.run({"federation.without": "west"})["classes"]
    assert ("blue" in classes) == (method is INCREMENTAL)
    assert federation.has(farm.square("blue").tobytes()[:200])


def test_new_images_do_not_silently_replace_those_that_were_kept(tmp_path, frozen):
    federation = Federation(tmp_path, frozen | REFIT)
    empty(west := federation.sites / "west")
    keep_tasks(federation.folders("west"), ["1"])
    farm.add(west / "moss", "green", 6, start=50)
    with pytest.raises(UserError, match="west: task 1 was kept"):
        federation.run()
    farm.move(west, "moss", "2/moss")
    assert {"moss", "grey"} <= {*federation.run()["classes"]}


def test_a_deployed_site_asks_before_a_new_run_too(tmp_path, frozen):
    federation = Federation(tmp_path, frozen | REFIT, deployed=True)
    shutil.rmtree(federation.sites / "north/2")
    values = {"clients": 2}
    with pytest.raises(UserError, match=r"north.* gone"):
        federation.run(values, resume=False, out="second")
    forget_tasks(federation.folders("north"), ["2"])
    assert "green" not in federation.run(values, resume=False, out="second")["classes"]


@METHODS
def test_a_disk_may_go_between_the_look_and_the_reading(tmp_path, frozen, method):
    def unmount(message, answer):
        if request_in(message) and (north / "3").exists():
            (north / "3").rename(tmp_path / "disk")
            (federation.state("north") / "images-2.sqlite").unlink()
        return answer()

    federation = Federation(tmp_path, frozen | method)
    farm.add((north := federation.sites / "north") / "3/stone", "grey", 6, start=50)
    with pytest.raises(UserError, match=r"north.* gone"):
        federation.run(intercept=unmount)
    (tmp_path / "disk").rename(north / "3")
    federation.run()
    scored = [
        v for v in farm.verdicts(federation.state("north")).values() if v.score >= 0
    ]
    assert sum(verdict.task == "3" for verdict in scored) == 6
