import gc
import logging
import os
import shutil
import sys
from functools import cache

import pytest
from hypothesis import settings

from fedrnc.base.cores import count_cores
from fedrnc.base.folders import cache_folder
from fedrnc.flower.environment import QUIET

os.environ.update(QUIET)  # before anything imports Flower
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or ONNX Runtime reports to its makers
# Tests that move the feature cache should not download their models again.
os.environ.setdefault("HF_HOME", str(cache_folder().with_name("huggingface")))

settings.register_profile(
    "quick", max_examples=40, derandomize=True, deadline=None, database=None
)
settings.load_profile("quick")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    return count_cores()  # xdist itself would overlook a container's quota


def pytest_collection_modifyitems(config, items):
    """Leave repetitions to CI, and begin with the long files, which start Flower."""
    if not os.environ.get("FEDRNC_TEST_EVERYTHING"):
        config.hook.pytest_deselected(items=[*filter(repeats, items)])
        items[:] = [item for item in items if not repeats(item)]
    long = {item.path for item in items if item.get_closest_marker("flower")}
    items.sort(key=lambda item: item.path not in long)
    gc.freeze()  # or each full collection walks through all that PyTorch has loaded


def repeats(item):
    return item.get_closest_marker("repeats") is not None


@pytest.fixture(scope="session", autouse=True)
def shortcuts():
    """Runs in this process wait for no disk, and share their reading of the digits."""
    from fedrnc.data_prep.readers import named

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        patch.setattr(named, "read_digits", cache(named.read_digits))
        yield


@pytest.fixture(autouse=True)
def charts(request, monkeypatch):
    """Charts take a third of a tiny run, so only tests marked `charts` draw them.

    So do the fixtures of a module or a session, which are set up before this one.
    """
    if not request.node.get_closest_marker("charts"):
        monkeypatch.setattr("fedrnc.results.report._chart", lambda *_, **__: "")


@pytest.fixture(scope="session", autouse=True)
def own_data_folder(tmp_path_factory):
    """Simulated sites keep their decisions there."""
    os.environ["XDG_DATA_HOME"] = str(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory):
    """The folder, result and grid of one undisturbed run of `fedrnc`."""
    from tests.grid import DirectGrid, run

    out, grid = tmp_path_factory.mktemp("unbroken") / "run", DirectGrid.simulating()
    return out, run(out, grid=grid), grid


@pytest.fixture
def said(caplog):
    """The server's lines so far, as one text."""
    logger = logging.getLogger("flwr")
    logger.setLevel(logging.DEBUG)  # as Flower does, if a test has imported it
    logger.addHandler(caplog.handler)
    yield lambda: caplog.text
    logger.removeHandler(caplog.handler)


@pytest.fixture
def command(monkeypatch, tmp_path):
    """Run the command in this process, and return its exit status or its error."""
    from fedrnc.cli import main
    from fedrnc.launch import flower

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(main.signal, "signal", lambda *_: None)
    for start in ("private_superlink", "_run_engine"):
        monkeypatch.setattr(flower, start, lambda *_: pytest.fail("Flower started"))

    def call(line):
        monkeypatch.setattr(sys, "argv", ["fedrnc", *line.split()])
        monkeypatch.setattr(
            logging.getLogger("fedrnc"), "handlers", []
        )  # as at a start
        with pytest.raises(SystemExit) as stop:
            main.main()
        return stop.value.code

    return call


@pytest.fixture(scope="session")
def trained_farm(tmp_path_factory):
    from tests import farm
    from tests.grid import DirectGrid

    folder, grid = tmp_path_factory.mktemp("farm"), DirectGrid.simulating(2)
    farm.first_task(folder / "sites")
    return folder, farm.train(folder, grid=grid), grid


@pytest.fixture
def farm_copy(trained_farm, tmp_path):
    """A copy of the farm's sites and run, after their first task."""
    from tests import farm

    shutil.copytree(trained_farm[0], tmp_path, dirs_exist_ok=True)
    farm.train(tmp_path, resume=True)  # tells the sites where their folders are now
    return tmp_path


@pytest.fixture(scope="session")
def vit(tmp_path_factory):
    from tests.backbones import save_vit

    return save_vit(tmp_path_factory.mktemp("vit"))


@pytest.fixture(scope="session")
def adaptable(tmp_path_factory):
    """The settings for `fedrnc-adapted` on a tiny DINOv2."""
    from tests.backbones import save_dinov2

    name = save_dinov2(tmp_path_factory.mktemp("adaptable"), num_hidden_layers=3)
    values = {"method": "fedrnc-adapted", "fedrnc-adapted.rank": 4}
    return values | {"model.name": name, "model.adapt": 2}


@pytest.fixture
def frozen(vit, tmp_path_factory, monkeypatch):
    """The settings for a frozen backbone, whose features the tests share."""
    from fedrnc.learning.backbones import feature_cache

    feature_cache._in_memory.cache_clear()  # it may have what another test has erased
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    return {"model.name": vit, "model.precision": "float32"}


@pytest.fixture(
    scope="module",
    params=["chromium", pytest.param("firefox", marks=pytest.mark.repeats)],
)
def browser(request):
    from playwright.sync_api import sync_playwright

    from tests.tools import launch

    with sync_playwright() as playwright:
        yield (launched := launch(playwright, request.param))
        launched.close()


@pytest.fixture
def tab(browser):
    """Opens an address in a new tab of one window. No page may raise an error."""
    window, errors = browser.new_context(viewport={"width": 1280, "height": 900}), []

    def open_tab(address):
        page = window.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(address)
        return page

    yield open_tab
    window.close()
    assert errors == []
