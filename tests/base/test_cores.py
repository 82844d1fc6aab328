"""How many cores a process may use."""

import builtins
import io
import os
from pathlib import Path

import pytest

from fedrnc.base.cores import count_cores


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.max": "250000 100000"},
        {"cpu/cpu.cfs_quota_us": "250000", "cpu/cpu.cfs_period_us": "100000"},
    ],
    ids=["v2", "v1"],
)
def test_a_containers_quota_bounds_the_cores(monkeypatch, files):
    count_cores()  # its imports need the real files
    texts = {str(Path("/sys/fs/cgroup", name)): text for name, text in files.items()}
    with monkeypatch.context() as patch:
        patch.setattr(os, "cpu_count", lambda: 64)
        patch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
        patch.setattr(os.path, "exists", texts.__contains__)
        patch.setattr(builtins, "open", lambda name: io.StringIO(texts[name]))
        cores = count_cores()
    assert cores == 3
