"""Which PyTorch the set-up takes, with stand-in wheels and indexes on loopback."""

import os
import re
import shutil
import subprocess
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from zipfile import ZipFile

import pytest

from fedrnc.base.processes import free_port
from tests.programs import ROOT

PINS = dict(
    re.findall(r"^(torch\w*)==(.+)", (ROOT / "constraints.txt").read_text(), re.M)
)
# Stands in for the environment's Python, and only notes the usual install.
PYTHON = f"""#!/bin/sh
case "$*" in
    *--editable*) echo "$*" > usual.txt ;;
    *pip*) exec {sys.executable} "$@" --target installed ;;
esac
"""


def write_index(folder, suffix):
    for name, version in PINS.items():
        (folder / name).mkdir(parents=True)
        stem = f"{name}-{version}{suffix}"
        with ZipFile(folder / name / f"{stem}-py3-none-any.whl", "w") as wheel:
            about = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}{suffix}\n"
            wheel.writestr(f"{stem}.dist-info/METADATA", about)
            kind = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
            wheel.writestr(f"{stem}.dist-info/WHEEL", kind)
            wheel.writestr(f"{stem}.dist-info/RECORD", "")


def put_program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.fixture
def indexes(tmp_path):
    """The address of two indexes, `cpu` and `usual`."""
    write_index(tmp_path / "indexes/cpu", "+cpu")
    write_index(tmp_path / "indexes/usual", "")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "indexes")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def set_up(tmp_path, indexes):
    """Run scripts/setup in a copy. Returns its complaints, and the builds it took."""
    if sys.platform != "linux" or Path("/dev/nvidiactl").exists():
        pytest.skip("only Linux without a GPU takes the CPU build")
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    shutil.copy(ROOT / "constraints.txt", tmp_path)
    for name in ("python", "pip", "activate"):
        put_program(tmp_path / ".venv/bin" / name, PYTHON)

    def run(index, gpu=False):
        put_program(tmp_path / "bin/nvidia-smi", f"#!/bin/sh\nexit {int(not gpu)}\n")
        environment = {
            "PATH": f"{tmp_path / 'bin'}{os.pathsep}{os.defpath}",
            "FEDRNC_TORCH_INDEX": index,
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_EXTRA_INDEX_URL": f"{indexes}/usual",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_NO_CACHE_DIR": "1",
        }
        command = [tmp_path / "scripts/setup"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert ",ray]" in (tmp_path / "usual.txt").read_text()
        taken = {path.stem for path in tmp_path.glob("installed/*.dist-info")}
        return done.stderr.splitlines(), taken

    return run


def test_without_a_gpu_it_takes_the_cpu_build(set_up, indexes):
    wanted = {f"{name}-{version}+cpu" for name, version in PINS.items()}
    assert set_up(f"{indexes}/cpu") == ([], wanted)


def test_without_the_index_it_falls_back_with_one_line(set_up):
    [line], taken = set_up(f"http://127.0.0.1:{free_port()}")
    assert "the larger CUDA build is used" in line and not taken


def test_a_gpu_an_empty_index_or_an_installed_build_is_respected(
    set_up, indexes, tmp_path
):
    assert set_up(f"{indexes}/cpu", gpu=True) == set_up("") == ([], set())
    packages = tmp_path / ".venv/lib/python3/site-packages"
    (packages / f"torch-{PINS['torch']}.dist-info").mkdir(parents=True)
    assert set_up(f"{indexes}/cpu") == ([], set())
