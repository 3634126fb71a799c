import os
import signal
from pathlib import Path

import pytest

from protected import Machine
from running import PLANTED
from systems import SYSTEMS
from timetrial.common.machine import this_machine

# Resolved now, because every test runs in a folder of its own.
SAMPLES = os.environ.get("TIMETRIAL_SAMPLES") and Path(os.environ["TIMETRIAL_SAMPLES"]).resolve()
LONGEST_FILES = (
    "workflow faults kubernetes slurm whole_job writes studies checkpoint launcher recipes "
    "optimizer_steps tune "
    "commands explain released examples doubts planted_causes notebooks more_runs user "
    "install sharding report kit sweep compare benchmarks for_the_paper time_to_quality auto "
    "random_scripts fit memory check_and_status language read_back golden step figures archive "
    "paper"
)


# Expected losses and scores are for fp32, which `tuned` then picks on every CPU.
os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX512_CORE_VNNI"


def pytest_configure():
    """A shell's background job ignores Ctrl-C, and the commands under test would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    """Start the longest files first, so that two workers end at about the same time."""
    places = {f"test_{name}.py": place for place, name in enumerate(LONGEST_FILES.split())}
    items.sort(key=lambda item: places.get(item.path.name, len(places)))


def pytest_runtest_setup(item):
    is_gpu = item.get_closest_marker("gpu")
    os.environ["TEST_IS_SLOW"] = "yes" if is_gpu or item.get_closest_marker("slow") else ""
    if is_gpu and not this_machine().gpus:
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session")
def samples():
    """The folder of real sample datasets that docs/development.md describes."""
    if not SAMPLES or not SAMPLES.is_dir():
        reason = "set TIMETRIAL_SAMPLES to the folder of real sample datasets"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return SAMPLES


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if made := os.environ.get("TIMETRIAL_TEST_DATA"):  # the kit has no scikit-learn for the digits
        Path("data").symlink_to(made)


@pytest.fixture(autouse=True)
def every_fault_was_planted():
    PLANTED.clear()
    yield
    assert [code for marker, code in PLANTED.items() if not marker.exists()] == []


@pytest.fixture(scope="session", autouse=True)
def apart_from_other_workers(tmp_path_factory):
    """The lock that lets one run at a time use a machine is kept in this folder."""
    os.environ["TIMETRIAL_LOCK_DIR"] = str(tmp_path_factory.mktemp("locks"))


@pytest.fixture(params=SYSTEMS)
def machine(request, tmp_path):
    """A user's files on each kind of system: as root or not, and with or without namespaces."""
    return Machine(request.param, tmp_path)
