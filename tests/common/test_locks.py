import errno
import fcntl
import sys
from pathlib import Path

import pytest

import made_up
from running import in_every_python, notes, snakemake, table, write_study
from timetrial.common.errors import InputError
from timetrial.common.locks import exclusively
from timetrial.common.machine import visible_gpus
from timetrial.running import locks

NO_LOCKS = """
import fcntl
def refuse(*_):
    raise OSError(37, "No locks available")
wrap(fcntl, "flock", refuse)
"""


def test_a_second_holder_is_told_that_it_has_to_wait():
    def give_up():
        raise LookupError

    with exclusively(Path("a/lock")) as is_locked:
        assert is_locked
        with pytest.raises(LookupError), exclusively(Path("a/lock"), give_up):
            pass
    with exclusively(Path("a/lock"), give_up) as is_locked:
        assert is_locked


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_without_locks_the_work_goes_on_after_a_warning(monkeypatch, capsys, number):
    def refuse(*_):
        raise OSError(number, "no locks")

    monkeypatch.setattr(fcntl, "flock", refuse)
    with exclusively(Path("lock")) as is_locked:
        assert not is_locked
    assert "lock cannot be locked (no locks)" in capsys.readouterr().err


@pytest.mark.slow
def test_a_run_without_the_lock_says_so_in_the_tables():
    study = {"name": "s", "repeats": 1, "probes": False, "targets": {"one": made_up.ONE_THREAD}}
    file = write_study(study | {"workloads": {"vit": made_up.TINY_VIT}})
    snakemake("results/s/tables/runs.csv", "--configfile", file, env=in_every_python(NO_LOCKS))
    assert notes(table("s", "speedup")[0]) == ["other studies could not be locked out in 1 run"]


def test_studies_that_share_one_of_their_gpus_take_turns(monkeypatch):
    cards = [("GPU-a", "A100"), ("GPU-b", "A100")]

    def lock_for(selection):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", selection)
        monkeypatch.setattr(locks, "usable_gpus", lambda: visible_gpus(cards, selection))
        return locks.this_hardware()

    monkeypatch.setattr(locks, "say", sys.exit)
    with lock_for("0"):
        with lock_for("1") as is_locked:
            assert is_locked
        with pytest.raises(SystemExit, match="waiting"), lock_for("0,1"):
            pass


def test_a_missing_folder_for_locks_is_refused(monkeypatch):
    monkeypatch.setenv("TIMETRIAL_LOCK_DIR", "missing")
    with pytest.raises(InputError, match="TIMETRIAL_LOCK_DIR: missing"), locks.this_hardware():
        pass
