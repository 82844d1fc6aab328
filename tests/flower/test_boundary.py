"""Outside `fedrnc.flower`, the package uses only Flower's public names."""

import ast
import os
import shutil
import subprocess
import sysconfig
from importlib import import_module
from pathlib import Path

from tests.programs import ROOT

CONTRACT = "flower"
PRIVATE = [
    "from flwr.common.constant import ErrorCode",
    "from flwr.app.message import remove_content_from_message",
    "from flwr.clientapp import typing",
    "import flwr",
]


def test_the_contract_breaks_on_each_private_import_and_on_no_other(tmp_path):
    for package in ("fedrnc", "fedrnc/flower"):
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").touch()
    (tmp_path / "fedrnc/flower/inside.py").write_text("\n".join(PRIVATE))
    (tmp_path / "fedrnc/outside.py").write_text(
        "\n".join([*PRIVATE, "from flwr.app import Message"])
    )
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    program = Path(sysconfig.get_path("scripts"), "lint-imports")
    done = subprocess.run(
        [program, "--no-cache", f"--contract={CONTRACT}"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and "inside" not in done.stdout
    broken = [f"(l.{line})" in done.stdout for line in range(1, len(PRIVATE) + 2)]
    assert broken == [True] * len(PRIVATE) + [False], done.stdout


def test_what_is_taken_from_a_public_module_is_in_its_all():
    """The contract sees modules, and not the names within them."""
    files = {*ROOT.glob("fedrnc/**/*.py")} - {*ROOT.glob("fedrnc/flower/*.py")}
    texts = [text for file in files if "flwr" in (text := file.read_text())]
    taken = {
        (node.module, alias.name)
        for text in texts
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("flwr")
        for alias in node.names
    }
    assert ("flwr.app", "Message") in taken
    assert [
        (m, name) for m, name in taken if name not in import_module(m).__all__
    ] == []
