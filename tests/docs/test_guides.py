"""Follow each page from top to bottom, on tiny data and with a tiny backbone.

A command that needs Docker, a download or a second machine is parsed by the real
command line, and its settings are checked. A block that begins with a comment such as
`# sure.py` is saved under that name.
"""

import json
import os
import re
import shlex
import shutil
import sys
import tomllib
from contextlib import chdir, contextmanager, redirect_stdout
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
import typer
import uvicorn

import fedrnc
from fedrnc.cli.main import app
from fedrnc.compare.candidates import candidates_of
from fedrnc.data_prep.own import description
from fedrnc.launch import flower
from fedrnc.runs import budget
from fedrnc.runs.job import Job
from fedrnc.runs.plugins import look_for_plugins
from fedrnc.settings.values import flatten, read_values
from fedrnc.site.control.policy import Policy
from fedrnc.sweep.plan import read_cells
from tests import farm
from tests.backbones import save_dinov2
from tests.docs.pages import GUIDES, PAGES, ROOT, blocks_of, name_of
from tests.grid import simulate_directly
from tests.pictures import put

ASKING = Job.asking
CLI = typer.main.get_command(app)
FOLDERS = {
    "sites/north/fox": "red",
    "sites/north/wolfe": "blue",
    "sites/north/misc": "grey",
    "sites/south/1/fox": "red",
    "sites/south/2/wolf": "blue",
    "sites/south/2/skunk": "green",
    "test/fox": "red",
    "test/wolf": "blue",
    "new-photos": "green",
}
SHORT = {
    "device": "cpu",
    "train.rounds": 2,
    "train.epochs": 1,
    "fedrnc.filter-epochs": 1,
    "fedrnc-sums.exchanges": 8,
}
# These need neither a download nor a long run, once they have the tiny backbone.
RUNNABLE = {None, "demo", "my.toml", "photos", "own-photos"}
ONLY_IN_A_SHELL = {".", "pip", "awk", "export", ".ci/run"}


@contextmanager
def in_miniature(backbone):
    """Shrink each new run, and keep it in this process."""

    def shrunk(source, values, out, resume):
        job = ASKING(source, values, out, resume)
        if resume:
            return job
        tiny = {"split.samples": 10}
        if "data.sites" in job.values:
            tiny = {"model.name": str(backbone / "my-model"), "data.size": 32}
            tiny["model.precision"] = "float32"
        return job.model_copy(update={"values": job.values | SHORT | tiny})

    with (
        patch.object(Job, "asking", shrunk),
        patch.object(flower, "simulate", simulate_directly),
        patch.object(uvicorn.Server, "run", lambda _, sockets: sockets[0].close()),
        patch.object(sys, "path", [*sys.path]),
        patch.dict(os.environ, XDG_CACHE_HOME=str(backbone / "cache")),
    ):
        yield


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    """All that the guides take for granted, with the run of the first one."""
    folder = tmp_path_factory.mktemp("zoo") / "work"
    for number, (place, colour) in enumerate(FOLDERS.items()):
        farm.add(folder / place, colour, 8, 8 * number, farm.patchwork)
    for name in ("a.jpg", "b.png"):
        put(folder / name, farm.square("red"))
    put(folder / "decisions.csv", b"file,decision\nfox/red-0.png,exclude\n")
    answer = {"file": "fox/red-1.png", "stamp": "", "label": "wolfe"}
    put(folder / "export.json", json.dumps([answer]).encode())
    put(folder / "sure.py", blocks_of(ROOT / "docs/own-method.md")[0][1].encode())
    torch.save({"noisy_label": [3, 1]}, folder / "CIFAR-100_human.pt")
    save_dinov2(folder.parent / "my-model")
    with chdir(folder), in_miniature(folder.parent):
        fedrnc.run("photos", {"data.sites": "sites"}, "runs/zoo")
    shutil.copytree(folder, folder.with_name("clean"))
    return folder


@pytest.fixture
def workplace(zoo):
    """A fresh copy at the same path, since a run knows its sites by their paths."""
    shutil.rmtree(zoo)
    shutil.copytree(zoo.with_name("clean"), zoo)
    data = {"XDG_DATA_HOME": str(zoo / "data")}
    with chdir(zoo), in_miniature(zoo.parent), patch.dict(os.environ, data):
        yield
    for plugin in ("sure", "counting"):
        sys.modules.pop(plugin, None)


def commands_in(block):
    """The words of each command, without the variables that precede it."""
    for line in block.replace("\\\n", "").splitlines():
        for command in line.split(" && "):
            words = shlex.split(command, comments=True)
            while words and re.match(r"[A-Z_]+=", words[0]):
                words.pop(0)
            if words:
                yield words


def parse(arguments):
    """Check a command's options and settings, and return its options."""
    name, *rest = arguments
    given = CLI.commands[name].make_context(name, rest).params
    if name == "run":
        values = read_values(None, given["pairs"] or ())
        job = Job.asking(given["source"], values, Path("new"), False)
        job.check(simulated=not given["superlink"])
    elif name == "compare":
        asked = given["pairs"] or (), given["tried"] or (), given["superlink"]
        with patch.object(Job, "asking", ASKING):  # in miniature, all would be alike
            assert all(c.name for c in candidates_of(given["source"], *asked, Path()))
    elif name == "sweep":
        assert read_cells(Path(given["file"]), given["pairs"] or (), Path("new"))
    return given


def execute(arguments):
    """Run a command of ours in this process, with any redirection."""
    if ">" in arguments:
        with Path(arguments[-1]).open("w") as file, redirect_stdout(file):
            execute(arguments[:-2])
        assert Path(arguments[-1]).read_text()
        return
    name, *rest = arguments
    if name in ("provision", "status") and {"--server", "/var/lib/fedrnc"} & {*rest}:
        parse(arguments)  # there is no such server
        return
    if name in ("run", "compare", "sweep", "server", "site", "confirm", "audit"):
        look_for_plugins([Path()])
        given = parse(arguments)
        if name != "run" or given["superlink"] or given["watch"]:
            return
        if given["source"] not in RUNNABLE:
            return
        if not given["resume"]:  # a new run needs an empty folder
            arguments = [*arguments, "--out", str(given["out"] or "runs/new")]
            shutil.rmtree(arguments[-1], ignore_errors=True)
    elif name == "keep":  # which the guide follows with `forget`
        shutil.rmtree(Path("sites", Path(rest[0]).name, rest[1]))
    assert not CLI.main(arguments, standalone_mode=False)


def follow(words):
    match words:
        case ["fedrnc", *arguments]:
            execute(arguments)
        case ["docker", *rest]:
            for place, (first, second) in enumerate(pairwise(rest)):
                if first == "fedrnc" and second in CLI.commands:
                    parse(rest[place + 1 :])
        case ["flwr", "run", ".", *options]:
            project = tomllib.loads((ROOT / "pyproject.toml").read_text())
            declared = flatten(project["tool"]["flwr"]["app"]["config"])
            pairs = dict(pairwise(options)).get("--run-config", "")
            config = flatten(tomllib.loads("\n".join(pairs.split())))
            assert config.keys() <= declared.keys()
            Job.from_run_config(declared | config).check()
        case ["python", "-m", module, *_]:
            path = ROOT.joinpath("benchmarks", *module.split("."))
            assert (path / "__main__.py").exists() or path.with_suffix(".py").exists()
        case ["python", script, *_]:
            assert (ROOT / script).exists()
        case [program, *_]:
            assert program in ONLY_IN_A_SHELL or os.access(ROOT / program, os.X_OK)


def save(name, text):
    Path(name).write_text(text, "utf-8")
    if name == "policy.toml":
        Policy.load(Path(name))
    elif name == "fedrnc.toml":
        assert description.load(Path()).images
    elif name.endswith(".toml") and "[grid]" not in text:
        parse(["run", name])


@pytest.mark.parametrize("page", [p for p in GUIDES if blocks_of(p)], ids=name_of)
def test_a_reader_can_follow_the_page(page, workplace, monkeypatch):
    monkeypatch.setattr(budget, "HOPELESS", 0)  # these sites have a handful of images
    for language, text in blocks_of(page):
        if named := re.match(r"# (\w+\.(?:py|toml))\n", text):
            save(named[1], text)
        elif language == "python":
            exec(text, {})
        elif language == "sh":
            for words in commands_in(text):
                print("$", *words)
                follow(words)
        else:
            assert language in ("", "mermaid")


@pytest.mark.parametrize("page", PAGES[len(GUIDES) :], ids=name_of)
def test_a_benchmarks_commands_exist(page, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path("benchmarks").symlink_to(ROOT / "benchmarks")
    Path("sites.csv").write_text("label,site\nfox,1\nowl,2\n")
    for language, text in blocks_of(page):
        assert language == "sh"
        for words in commands_in(text):
            parse(words[1:]) if words[0] == "fedrnc" else follow(words)
