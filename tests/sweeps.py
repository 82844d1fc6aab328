"""A sweep's file over the tiny settings."""

import tomli_w

from tests.grid import TINY

QUICK = TINY | {"tasks": 1}


def sweep_file(folder, grid, values=QUICK):
    (folder / "s.toml").write_text(tomli_w.dumps(values) + "[grid]\n" + grid)
    return folder / "s.toml"
