"""Long work says how far it has come, and short work says nothing."""

import re
import threading

from timetrial.common import progress


def test_short_work_is_silent(capsys):
    with progress.showing_progress("Preparing pets"):
        assert list(progress.counting("abc", "images", 3)) == ["a", "b", "c"]
    assert not capsys.readouterr().err


def test_work_speaks_even_while_one_item_takes_long(monkeypatch):
    lines, counted = [], threading.Event()

    def say(line):
        lines.append(line)
        if "2 of" in line:
            counted.set()

    monkeypatch.setattr(progress, "SECONDS_BETWEEN_REPORTS", 0.01)
    monkeypatch.setattr(progress, "say", say)
    with progress.showing_progress("Preparing pets"):
        for number in progress.counting(range(3), "images", 3):
            assert number < 2 or counted.wait(30)
    pattern = r"Preparing pets: \d+ s have passed, and 2 of 3 images are done\."
    assert any(re.fullmatch(pattern, line) for line in lines)
