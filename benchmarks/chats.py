"""Fine-tuning DistilGPT-2 on chats, against the latest release: speed, losses and memory."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from benchmarks import language
from benchmarks.bench import Bench, header, row
from benchmarks.releases import LATEST, unpacked
from benchmarks.turns import gain
from timetrial.common.files import PROJECT
from timetrial.records.format import Record
from timetrial.records.store import read_record
from timetrial.study.spec import Spec

STEPS = 15
LARGER = {"batch_size": 16, "sequence_length": 512}


def measure(bench: Bench) -> None:
    if not (dataset := language.dataset()):
        return
    projects = [unpacked(LATEST, bench.folder), PROJECT]
    header("model", "speedup", "largest difference of a loss", "predicted peak", "at 16 × 512")
    for name, workload in language.WORKLOADS.items():
        short = workload.model_copy(update={"steps": STEPS, "epochs": None})
        spec = bench.spec(short, dataset=dataset, probes=False)
        runs = [[_run(project, spec) for project in projects] for _ in range(bench.rounds)]
        seconds = np.array([[run.clocks.train for run in pair] for pair in runs])
        then, now = (np.array(run.losses.first) for run in runs[0])
        peaks = [[_peak(each, spec, sizes) for each in projects] for sizes in ({}, LARGER)]
        changes = (f"{new:.2f} against {old:.2f} GiB" for old, new in peaks)
        row(name, gain(*seconds.T), f"{abs(now / then - 1).max():.1%}", *changes)


def _timetrial(project: Path, *words: str | Path) -> str:
    variables = os.environ | {"PYTHONPATH": str(project / "workflow")}
    command = [sys.executable, "-m", "timetrial", *words]
    return subprocess.run(command, env=variables, check=True, capture_output=True, text=True).stdout


def _run(project: Path, spec: Spec) -> Record:
    """Each version prepares the data in its own format."""
    file = spec.runs_dir.with_name("spec.json")
    file.write_text(spec.model_dump_json(exclude_defaults=True, exclude={"store"}))
    return read_record(Path(_timetrial(project, "run", file).strip()))


def _peak(project: Path, spec: Spec, sizes: dict[str, int]) -> float:
    study = {
        "data_dir": str(spec.data_dir),
        "datasets": {spec.work.dataset: {"path": str(spec.dataset.path)}},
        "workloads": {"chats": spec.work.model_dump(exclude_defaults=True) | sizes},
        "targets": {"here": {"device": spec.target.device}},
    }
    file = spec.runs_dir.with_name("fit.yaml")
    file.write_text(yaml.safe_dump(study))
    _timetrial(project, "fit", "--configfile", file, "--csv", file.with_suffix(".csv"))
    return pd.read_csv(file.with_suffix(".csv")).peak_gib[0]
