"""Long work says how far it has come, and short work says nothing."""

import time

from timetrial.common import progress


def test_short_work_is_silent(capsys):
    with progress.showing_progress("Preparing pets"):
        assert list(progress.counting("abc", "images", 3)) == ["a", "b", "c"]
    assert not capsys.readouterr().err


def test_work_speaks_even_while_one_item_takes_long(monkeypatch, capsys):
    monkeypatch.setattr(progress, "IN_A_LOG", (0.01, 0.01))
    shown = ""
    with progress.showing_progress("Preparing pets"):
        for _ in progress.counting(range(3), "images", 3):
            time.sleep(0.1)
            shown += capsys.readouterr().err
    assert "Preparing pets: 00:0" in shown and "2/3" in shown and "images" in shown
