"""A run that fits again and again keeps a history of bounded length."""

from fedrnc.runs import parts
from tests import farm
from tests.grid import rounds


def test_old_rounds_leave_the_log_and_change_no_result(tmp_path, frozen, monkeypatch):
    values = frozen | {"method": "fedrnc-sums", "fedrnc-sums.exchanges": 3}
    results, steps = [], []
    for kept in (1000, 2):
        monkeypatch.setattr(parts, "KEPT_ROUNDS", kept)
        folder = tmp_path / str(kept)
        farm.first_task(folder / "sites")
        for fit in range(3):
            farm.add(folder / "sites/south/1/blue", "blue", 1, start=50 + fit)
            result = farm.train(folder, values, resume=bool(fit))
        results.append([result[key] for key in ("weights_sha256", "accuracy", "work")])
        steps.append([line["step"] for line in rounds(folder / "run")])
    whole, bounded = steps
    assert bounded == whole[-len(whole) // 3 - 2 :]
    assert results[0] == results[1]
