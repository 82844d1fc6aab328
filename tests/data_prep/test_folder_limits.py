"""Folders and tables that would take for ever, each under a cap on memory and time."""

import os

from tests.pictures import gradient, put
from tests.programs import under_a_memory_cap

CODE = """
    import time
    from fedrnc.data_prep.own.survey import survey
    from fedrnc.settings.sections import Settings
    for site in sorted(folder.iterdir()):
        start = time.process_time()
        found = survey(site, Settings(), None)
        quick = time.process_time() - start < 20
        print(quick, len(found.labels), *found.findings.errors)
"""


def test_links_deep_folders_and_long_tables_get_a_quick_answer(tmp_path):
    names = [f"c{i}" for i in range(12)]
    for name in names:
        put(tmp_path / f"a/{name}/x.png", gradient())
        (tmp_path / f"a/{name}/up").symlink_to("../..")
        (tmp_path / f"a/{name}/self").symlink_to("self")
        for other in names:
            (tmp_path / f"a/{name}/to-{other}").symlink_to(f"../{other}")

    put(tmp_path / "c/images/1.png", gradient())
    lines = (f"{i},elsewhere/{i}.jpg,fox\n" for i in range(300_000))
    put(tmp_path / "c/labels.csv", f"id,file,label\n{''.join(lines)}".encode())

    put(tmp_path / "b/fox/x.png", gradient())
    deep = [f"{tmp_path}/b/fox{'/d' * depth}" for depth in range(1, 1201)]
    for folder in deep if os.pathconf("/", "PC_PATH_MAX") > 3000 else deep[:60]:
        os.mkdir(folder)  # noqa: PTH102
    try:
        links, nested, table = under_a_memory_cap(CODE, tmp_path)
    finally:  # pytest could not remove them
        for folder in filter(os.path.isdir, reversed(deep)):
            os.rmdir(folder)  # noqa: PTH106
    assert links == "True 12"
    assert nested.startswith("True 0") and "limit of 50 folders" in nested
    assert table.startswith("True 0 no line of labels.csv names a file")
