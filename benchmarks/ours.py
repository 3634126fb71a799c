"""timetrial as a contestant: a real run, driven a few steps at a time."""

import tempfile
import time
from pathlib import Path

from benchmarks.turns import Train
from timetrial.measure.handover import Assignment, Handover
from timetrial.measure.run import Run
from timetrial.measure.worker import new_run
from timetrial.study.spec import Spec
from timetrial.study.workload import Workload

STEPS = 19_999  # more than any race takes, and too few for `tuned` to compile small images


def endless(workload: Workload) -> Workload:
    return workload.model_copy(update={"steps": STEPS, "epochs": None})


def ready_run(spec: Spec) -> Run:
    handover = Handover(Path(tempfile.mkdtemp(dir=spec.runs_dir.parent)))
    handover.assign(Assignment(spec=spec, run_id="bench", launched=time.time()))
    run = new_run(handover)
    run.get_ready()
    return run


def training(spec: Spec) -> Train:
    return on_its_clock(ready_run(spec))


def on_its_clock(run: Run) -> Train:
    def train(steps: int) -> float:
        before = run.seconds.get("train", 0)
        run.train_towards(run.trace.done + steps)
        return run.seconds["train"] - before

    return train
