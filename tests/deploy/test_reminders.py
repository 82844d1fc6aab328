"""The warnings of a server or a site that runs for long."""

from types import SimpleNamespace

from fedrnc.deploy import reminders
from fedrnc.pki.expiry import Notice


def test_a_long_run_is_warned_every_day_and_told_of_its_pauses(monkeypatch, caplog):
    gaps, passed, asked = [1, 1, 70, 1, reminders.DAY, 1], [], []

    def poll(**_):
        for gap in gaps:
            passed.append(gap)
            yield

    def notices():
        asked.append(len(passed))
        return [Notice("it expires", fatal=False)]

    time = SimpleNamespace(time=lambda: 10**9 + sum(passed), monotonic=float)
    clock = SimpleNamespace(pause_since=lambda _: passed[-1])
    monkeypatch.setattr(reminders, "time", time)
    monkeypatch.setattr(reminders, "clock", lambda: clock)
    monkeypatch.setattr(reminders, "poll", poll)
    reminders._remind(notices)
    assert asked == [1, 5] and caplog.text.count("it expires") == 2
    assert caplog.text.count("was paused") == 2 and "paused for 70 s" in caplog.text
