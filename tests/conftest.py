import os
import signal
from pathlib import Path

import pytest

from timetrial.study.machine import this_machine

# Resolved now, because every test runs in a folder of its own.
SAMPLES = os.environ.get("TIMETRIAL_SAMPLES") and Path(os.environ["TIMETRIAL_SAMPLES"]).resolve()
LONGEST_FILES = [
    "workflow",
    "studies",
    "time_to_quality",
    "kubernetes",
    "faults",
    "paper",
    "slurm",
    "runs",
    "resuming",
    "planted_causes",
    "language",
    "recipes",
]


def pytest_configure():
    """A shell's background job ignores Ctrl-C, and the commands under test would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    """The longest files start first, so that two workers end at about the same time."""
    places = {f"test_{name}.py": place for place, name in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: places.get(item.path.name, len(places)))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not this_machine().gpus:
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session")
def samples():
    """The folder of real sample datasets that docs/development.md describes."""
    if not SAMPLES:
        pytest.skip("set TIMETRIAL_SAMPLES to the folder of real sample datasets")
    return SAMPLES


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session", autouse=True)
def apart_from_other_workers(tmp_path_factory):
    """The lock that lets one run at a time use a machine is kept in this folder."""
    os.environ["TIMETRIAL_LOCK_DIR"] = str(tmp_path_factory.mktemp("locks"))
