"""The real commands, run as a user runs them."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
import uuid
from functools import cache
from pathlib import Path

import pytest
import yaml

from timetrial.common.files import PROJECT
from timetrial.common.machine import usable_cores
from timetrial.data.source import Source
from timetrial.records.store import read_record
from timetrial.running.work import state_folder
from timetrial.study.settings import Dataset

needs_two_cores = pytest.mark.skipif(usable_cores() < 2, reason="needs two cores")


SNAKEMAKE = ["snakemake", "--snakefile", PROJECT / "Snakefile"]
ANNOTATIONS = {"digits": "labels", "digit-boxes": "boxes", "digit-masks": "masks"}
PLANTED = {}  # the code of this test's hooks, by the file that each must leave
HOOK_PRELUDE = """
import os, sys, time
def planted():
    open(os.path.join(os.path.dirname(__file__), "planted"), "w").close()
def wrap(owner, name, new):
    real = getattr(owner, name)
    setattr(owner, name, lambda *words, **keys: planted() or new(real, *words, **keys))
"""


def long(*values, **keys):
    """A repetition of a parametrised case, which only `make test-long` runs."""
    return pytest.param(*values, marks=pytest.mark.long, **keys)


def environment(changes=None):
    """With this Python's commands first on PATH, as after activating its environment."""
    variables = os.environ | (changes or {})
    return variables | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), variables["PATH"]])
    }


def command(*words, cwd=None, env=None, ok=True):
    """`.stdout` holds both output streams, in the order that a terminal would show them."""
    is_slow = {"snakemake", "torchrun", "run", "check", "time"} & set(map(str, words))
    assert not is_slow or os.environ["TEST_IS_SLOW"], "Mark this test as slow."
    done = subprocess.run(
        [str(word) for word in words],
        cwd=cwd,
        env=environment(env),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=1500,
    )
    assert ok is None or (done.returncode == 0) == ok, done.stdout
    return done


def snakemake(*words, **options):
    return command(*SNAKEMAKE, "--cores", "all", *words, **options)


def write_study(settings, path="study.yaml", from_nothing=False):
    """Tests run side by side and disturb each other, so such runs are kept unless it says not."""
    keep = {"disturbed": "keep"} if "workloads" in settings else {}  # it also writes other YAML
    Path(path).write_text(yaml.safe_dump(keep | settings, sort_keys=False))
    if os.environ["TEST_IS_SLOW"] and "workloads" in settings and "name" in settings:
        share_model_checks(settings["name"], Path(path).parent)
        if not from_nothing:
            lend_digits(settings["workloads"].values(), Path(path).parent)
    return path


@cache
def shared_folder():
    """It lasts as long as this process of pytest."""
    return tempfile.TemporaryDirectory(prefix="timetrial-tests-")


def share_model_checks(study, folder):
    """A model that has passed its check in one test is not checked again in the next."""
    link = folder / state_folder(study) / "checked"
    if not link.exists():
        link.parent.mkdir(parents=True, exist_ok=True)
        shared = Path(shared_folder().name, "checked")
        shared.mkdir(exist_ok=True)
        link.symlink_to(shared)


def lend_digits(workloads, folder=Path()):
    """Copy in the prepared digits, which would cost each test some seconds to make."""
    prepared = folder / "data" / "prepared"
    for workload in workloads:
        annotation = ANNOTATIONS.get(workload.get("dataset"))
        if annotation and not prepared.parent.exists():
            made = Path(shared_folder().name, annotation)
            source = Source(workload["dataset"], annotation, Dataset(), made)
            source.obtain(print)
            source.prepare()
            shutil.copytree(made / "prepared", prepared)


def write_spec(workload, target, **more):
    spec = {"workload_name": "w", "workload": workload, "target_name": "t", "target": target}
    path = Path(f"{uuid.uuid4().hex}.json")
    lend_digits([workload])
    path.write_text(json.dumps(spec | {"runs_dir": "runs", "probes": False} | more, default=str))
    return path


def run(workload, target, env=None, **more):
    """One `timetrial run`, and its record."""
    output = command("timetrial", "run", write_spec(workload, target, **more), env=env).stdout
    return read_record(Path(output.splitlines()[-1]))


def table(study, name):
    with Path("results", study, "tables", f"{name}.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def in_every_python(code):
    """Environment variables that make each new Python process run `code` first.

    The code must call `planted()` when its fault takes effect, or the test fails. That way a fault
    cannot go missing unnoticed when the code that it names has moved. `wrap(owner, name, new)`
    replaces a function by `new(real, *arguments)`, and calls `planted()` whenever that is used.
    """
    folder = Path(f"hook-{uuid.uuid4().hex[:8]}").absolute()
    folder.mkdir()
    PLANTED[folder / "planted"] = code
    (folder / "sitecustomize.py").write_text(HOOK_PRELUDE + code)
    others = filter(None, [os.environ.get("PYTHONPATH")])  # in the kit, these hold timetrial
    return {"PYTHONPATH": os.pathsep.join([str(folder), *others])}


def in_each_rank(code):
    """As `in_every_python`, but only in the processes that train."""
    condition = (
        '"timetrial.measure" in sys.orig_argv and "torch.distributed.run" not in sys.orig_argv'
    )
    return in_every_python(f"if {condition}:\n{textwrap.indent(code, '    ')}")


def without(*modules):
    """Code for those two functions that makes it seem that the modules are not installed."""
    return (
        "from importlib.machinery import PathFinder as P; planted(); P.find_spec = staticmethod("
        f"lambda name, *more, find=P.find_spec: None if name in {modules} else find(name, *more))"
    )


def notes(row):
    """Less those that come from timing tiny runs, side by side with other tests."""
    of_timing = "CPU busy|stolen|too short to time|median of its repeats|settle it|emulated"
    of_timing += "|the pace|whole run takes longer"
    found = row["note"].split("; ")
    return [note for note in found if note and not re.search(of_timing, note)]


def verified(ok=True):
    """As the archive's README says, with its own copy of timetrial, and with no torch."""
    hooks = in_every_python(without("torch", "matplotlib", "tabulate", "psutil", "PIL"))
    path = {"PYTHONPATH": f"software:{hooks['PYTHONPATH']}"}
    return command(
        sys.executable, "-m", "timetrial", "verify", "--configfile", "study.yaml", env=path, ok=ok
    )
