"""`fedrnc sweep`. The direct grid stands in for Flower, except in the last test."""

import csv
import gc
import io
import json
import os
import shutil
import subprocess
import tracemalloc

import psutil
import pytest
import tomli_w

from fedrnc import server_app
from fedrnc.base.errors import UserError
from fedrnc.base.processes import running
from fedrnc.launch import flower
from fedrnc.strategies.checks import defaults
from fedrnc.sweep import plan, plots, tables
from fedrnc.sweep.figures import ACCURACY, Figures
from fedrnc.sweep.plan import read_cells
from tests.grid import TINY, DirectGrid, run, simulate_directly
from tests.plugins import EXAMPLE
from tests.programs import FEDRNC, ROOT, is_alive, result_in, wait_for
from tests.sweeps import QUICK, sweep_file
from tests.tools import program


def cells_of(folder, grid, pairs=()):
    return read_cells(sweep_file(folder, grid), pairs, folder / "out")


@pytest.fixture
def starts(monkeypatch):
    """For each start of Flower, the methods of its cells."""
    started = []

    def simulate(scratch, runs, stream, at_once):
        started.append([settings.method for settings in runs])
        simulate_directly(scratch, runs, stream)

    monkeypatch.setattr(flower, "simulate", simulate)
    monkeypatch.setattr(plots, "draw_plots", lambda figures: {})
    return started


def test_flower_starts_once_per_client_count_and_finished_cells_are_skipped(
    command, tmp_path, starts, capsys
):
    sweep_file(tmp_path, 'clients = [2, 3]\nmethod = ["replay", "fedrnc"]')
    assert command("sweep s.toml --out out") == 0
    assert starts == [["replay", "fedrnc"]] * 2
    assert "[4/4] fedrnc, clients=3, seed 0: " in capsys.readouterr().err
    assert len([*(tmp_path / "out/splits").iterdir()]) == 2

    file = sweep_file(tmp_path, 'clients = [3]\nmethod = ["FedRNC", "fedavg"]')
    assert command("sweep s.toml --out out --set simulation.workers=1") == 0
    assert starts[2:] == [["fedavg"]]
    alone = run(tmp_path / "alone", QUICK)
    cell = read_cells(file, (), tmp_path / "out")[0]
    assert result_in(cell.job.out)["weights_sha256"] == alone["weights_sha256"]
    assert f"| FedRNC | {alone['accuracy']:.1f} | 1 | " in capsys.readouterr().out


@pytest.mark.parametrize("left", ["checkpoint.safetensors", "result.json"])
def test_a_cell_is_not_reused_after_a_default_has_changed(
    command, tmp_path, starts, monkeypatch, left
):
    [old] = cells_of(tmp_path, 'method = "replay"')
    command("sweep s.toml --out out")
    for file in old.job.out.glob("*.*"):
        if file.name not in (left, "result.json"):
            file.write_bytes(b"damaged")
    assert cells_of(tmp_path, 'method = "replay"')[0].job.out == old.job.out

    changed = {"noise.rate": 0.2}  # as if a release had these defaults
    monkeypatch.setattr(plan, "defaults", lambda: defaults() | changed)
    file = sweep_file(tmp_path, 'method = "replay"', QUICK | changed)
    for _ in range(2):
        command("sweep s.toml --out out")
    assert starts == [["replay"]] * 2
    [new] = read_cells(file, (), tmp_path / "out")
    assert new.job.out.name == f"{old.job.out.name}-2"
    rates = [result_in(cell.job.out)["noise_rate"] for cell in (old, new)]
    assert rates == pytest.approx([40, 20], abs=1)


def test_a_warning_of_many_cells_is_said_once(command, tmp_path, starts, capsys):
    sweep_file(tmp_path, 'method = "fedavg"\nplugin.temp = [1, 2]')
    assert command("sweep s.toml --out out") == 0
    assert capsys.readouterr().err.count("Warning: plugin.temp is set, but") == 1


def test_failed_cells_stop_no_other_and_are_tried_again(
    command, tmp_path, starts, capsys
):
    methods = '[{ method = "replay", train.lr = 1e30 }, "fedavg"]'
    sweep_file(tmp_path, f"split.visible = [2, 50]\nmethod = {methods}")
    assert "3 of 4 cells failed" in command("sweep s.toml --out out")
    said = capsys.readouterr()
    assert "its training diverged" in said.err
    assert "split.visible=50, seed 0: FAILED: split.visible: " in said.err
    assert "| replay train.lr=1e+30 | - | - | 0 | - |" in said.out
    assert "| - | 1/0 | " in said.out
    command("sweep s.toml --out out")
    assert starts == [["replay", "fedavg"], ["replay"]]


def test_a_finished_cell_gives_its_model_when_resumed(command, tmp_path, starts):
    [cell] = cells_of(tmp_path, "seed = [1]")
    command("sweep s.toml --out out")
    (tmp_path / "out").rename(tmp_path / "moved")
    out = tmp_path / "moved/cells" / cell.job.out.name
    before = result_in(out)
    assert (out / "data").exists()
    shutil.rmtree(tmp_path / "moved/splits")  # they are made again
    assert run(out, QUICK, resume=True)["weights_sha256"] == before["weights_sha256"]
    assert (out / "model.safetensors").exists()


def test_memory_stays_flat_over_a_sweeps_runs(command, tmp_path, starts, monkeypatch):
    used, write = [], server_app.write_result

    def measure(folder, result):
        write(folder, result)
        gc.collect()
        used.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.start()

    def forgetful(self, message, answer=DirectGrid.answer):
        self.sent.clear(), self.received.clear()
        return answer(self, message)

    monkeypatch.setattr(server_app, "write_result", measure)
    monkeypatch.setattr(DirectGrid, "answer", forgetful)
    sweep_file(tmp_path, 'seed = [0, 1, 2, 3, 4]\nmethod = "replay"')
    try:
        command("sweep s.toml --out out --jobs 1")
    finally:
        tracemalloc.stop()
    assert used[1] > 0
    assert used[4] - used[1] < 200_000  # one copy of the weights is larger


def test_a_file_is_read_however_it_is_spelled(tmp_path):
    clean = cells_of(tmp_path, 'noise.rate = [0.2, 0.4]\nmethod = ["replay"]')
    text = (
        '[Grid]\r\nMethod = " Replay"\r\n\r\n[Grid.Noise]\r\nRate = ["0.2", 0.40]\r\n'
    )
    (tmp_path / "t.toml").write_text(tomli_w.dumps(QUICK) + text, "utf-8-sig")
    messy = read_cells(tmp_path / "t.toml", (), tmp_path / "out")
    assert [cell.job.out for cell in messy] == [cell.job.out for cell in clean]


def test_cells_that_differ_in_their_sites_or_their_lookalikes_are_told_apart(tmp_path):
    a, b = cells_of(tmp_path, 'federation.without = ["", "site-1"]')
    assert a.job.out != b.job.out
    rows = '[{ model.name = "some/model" }, { model.name = "cnn" }]'
    with pytest.raises(UserError, match="must be the same for all methods"):
        cells_of(tmp_path, f"method = {rows}", ["noise.kind=lookalike"])


def test_a_set_value_replaces_its_axis(tmp_path):
    cells = cells_of(tmp_path, 'seed = [0, 1]\nmethod = ["ewc", "glfc"]', ["seed=7"])
    assert [str(cell) for cell in cells] == ["ewc, seed 7", "glfc, seed 7"]


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ("", "has no grid"),
        ("seeds = [0]", "seeds: no such setting; did you mean seed?"),
        ("threads = [1, 2]", "grid.threads: threads cannot vary"),
        ("seed = []", "grid.seed: the list is empty"),
        ("seed = [0, 0]", "seed=0 is listed twice"),
        ('seed = [0, "0 "]', "the same run twice"),
        ('seed = "0, 1"', "seed: '0, 1' is not valid"),
        ("noise.rate = [0.2, 40]", "noise.rate: 40 is not valid"),
        ('method = ["replay", "icarl+fedrcn"]', "method: 'icarl+fedrcn' is unknown"),
        ('method = ["ewc", { buffer.size = 9 }]', "buffer.size must be the same"),
        ('method = ["ewc", { noise.rate = 0 }]', "noise.rate must be the same"),
        (f"seed = {[*range(101)]}\ntasks = {[*range(101)]}", "over 10,000 cells"),
    ],
)
def test_a_bad_grid_is_named_before_anything_runs(tmp_path, grid, message):
    with pytest.raises(UserError) as caught:
        cells_of(tmp_path, grid)
    assert message in str(caught.value)


def test_a_folder_with_other_things_in_it_is_left_alone(command, tmp_path):
    sweep_file(tmp_path, "seed = [0]")
    assert "neither empty nor a sweep's" in command("sweep s.toml --out .")


@pytest.mark.parametrize(
    "file", sorted(ROOT.glob("benchmarks/*.toml")), ids=lambda f: f.stem
)
def test_the_benchmarks_files_are_valid(tmp_path, file):
    (table := tmp_path / "sites.csv").write_text("label,site\n0,a\n1,b\n")
    assert len(read_cells(file, [f"noise.table={table}"], tmp_path / "out")) > 1


@pytest.fixture
def figures(tmp_path):
    """Three seeds of replay, and two of a row with an awkward name."""
    rows = r"""["replay", "fedrnc", { name = '=a|b_$\', method = "ewc" }]"""
    cells = cells_of(tmp_path, f"seed = [0, 1, 2]\nmethod = {rows}")
    for cell, value in zip(cells, [10, 50, 1, 20, 50, 2, 60, 50], strict=False):
        result = dict.fromkeys(["accuracy", "stability", "plasticity"], value)
        result |= {"forgetting": -value, "work": 4000, "bytes_up": 0}
        result["per_task"] = [{"accuracy": 90}, {"accuracy": value}]
        cell.job.out.mkdir(parents=True)
        (cell.job.out / "result.json").write_text(json.dumps(result))
    return Figures(cells)


def test_tables_give_mean_spread_seeds_and_work_and_names_stay_text(figures):
    assert tables.table_of(figures, ACCURACY)[1] == ["replay", "30.0 ± 26.5", "3", "4"]
    assert r"| =a\|b\_\$\\ | 1.5 ± 0.7 | 2 | 4 |" in tables.as_markdown(figures)
    assert "precision" not in tables.as_markdown(figures)
    escaped = r"=a\textbar{}b\_\$\textbackslash{} & 1.5 $\pm$ 0.7 & 2 & 4 \\"
    assert escaped in tables.as_latex(figures)
    *_, last = csv.DictReader(io.StringIO(tables.as_csv(figures)))
    found = [last[key] for key in ("method", "seeds", "forgetting", "accuracy_std")]
    assert found == ["'=a|b_$\\", "2", "-1.5", "0.707"]


def test_plots_show_the_means_and_what_the_denoiser_adds(figures):
    drawn = plots.draw_plots(figures)
    assert drawn["accuracy"].axes[0].lines[0].get_ydata().tolist() == [90, 30]
    bars = drawn["stability"].axes[0]
    assert [text.get_text() for text in bars.texts] == ["+20.0"]
    assert (20, 30) in [(bar.get_width(), bar.get_x()) for bar in bars.patches]
    for plot in drawn.values():
        plot.savefig(io.BytesIO(), format="png", dpi=30)


@pytest.fixture
def named(tmp_path):
    """Methods under names of their own. `worse` has lost what `better` has gained."""
    rows = """[
        { name = "plain", method = "replay" },
        { name = "better, ε ≤ 1 & 50% [né]", method = "fedrnc", fedrnc.warm-up = 0.3 },
        { name = "worse", method = "replay+fedrnc" },
        { name = "retuned", method = "fedrnc", train.lr = 0.5 },
    ]"""
    cells = cells_of(tmp_path, f"seed = [0, 1]\nmethod = {rows}")
    for cell, value in zip(cells, [49, 69, 29, 9, 51, 71, 31, 11], strict=True):
        result = dict.fromkeys(["accuracy", "stability", "plasticity"], value)
        result |= {"forgetting": None, "work": 0, "bytes_up": 0, "per_task": []}
        cell.job.out.mkdir(parents=True)
        (cell.job.out / "result.json").write_text(json.dumps(result))
    return Figures(cells)


def test_a_bar_ends_at_its_value_with_a_spread_a_legend_and_usable_fonts(
    named, tmp_path
):
    plot = plots.draw_plots(named)["stability"]
    bars = plot.axes[0]
    assert [text.get_text() for text in bars.texts] == ["+20.0", "-20.0"]
    ends = [
        (round(b.get_center()[1]), b.get_x() + b.get_width(), b.get_fill())
        for b in bars.patches
    ]
    assert {end[:2] for end in ends if end[2]} == {(0, 50), (1, 70), (2, 30), (3, 10)}
    assert (2, 50, False) in ends
    [(left, _), (right, _)] = bars.collections[0].get_segments()[0]
    assert (left, right) == pytest.approx((50 - 2**0.5, 50 + 2**0.5))
    legend = [text.get_text() for text in plot.legends[0].texts]
    assert legend == [plots.MEAN, plots.GAIN, plots.LOSS, plots.SPREAD]
    plots.save_plot(plot, str(tmp_path / "plot"))
    pdf = (tmp_path / "plot.pdf").read_bytes()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf


@pytest.mark.parametrize("sweep", ["figures", "named"])
def test_the_latex_compiles(sweep, request, tmp_path):
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    body = tables.as_latex(request.getfixturevalue(sweep))
    (tmp_path / "paper.tex").write_text(f"{start}\n{body}\n\\end{{document}}", "utf-8")
    options = ["-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape"]
    done = subprocess.run(
        [program("pdflatex"), *options, "paper.tex"],
        cwd=tmp_path,
        env=os.environ | {"TEXMFVAR": str(tmp_path)},
        capture_output=True,
    )
    assert done.returncode == 0 and (tmp_path / "paper.pdf").exists(), done.stdout[
        -999:
    ]


@pytest.mark.flower
def test_a_real_sweep_runs_a_plugin_and_outlives_a_dead_worker(tmp_path, unbroken):
    crash = "class Crash(Sure):\n    def loss(self, site):\n        os._exit(1)\n"
    (tmp_path / "mine.py").write_text(f"import os\n{EXAMPLE}\n{crash}")
    grid = 'method = ["mine:Crash", "mine:Sure", "fedrnc"]'
    file, out = (
        sweep_file(tmp_path, grid, TINY | {"simulation.workers": 1}),
        tmp_path / "out",
    )
    command = [*FEDRNC, "sweep", file, "--out", out, "--jobs=1"]
    with running(command, os.environ, subprocess.PIPE) as cli:
        wait_for(lambda: [*out.glob("cells/*/result.json")] or cli.poll() is not None)
        started = psutil.Process(cli.pid).children(recursive=True)
        output = cli.stdout.read()
        assert cli.wait() == 1
    wait_for(lambda: not any(map(is_alive, started)), seconds=20)
    assert "[1/3] mine:Crash, seed 0: FAILED: a process died" in output
    assert "1 of 3 cells failed" in output
    [cell] = out.glob("cells/fedrnc-*")
    assert result_in(cell)["weights_sha256"] == unbroken[1]["weights_sha256"]
    assert len([*out.glob("s.*")]) == len([*out.glob("s-*.png")]) == 3
