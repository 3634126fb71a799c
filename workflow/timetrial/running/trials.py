"""`timetrial check`: a short trial of each missing run where it will run, and the hours needed."""

import math
import sys
from collections import Counter, defaultdict
from collections.abc import Sequence

from timetrial.analysis.projection import projected_seconds
from timetrial.common.messages import counted, say
from timetrial.records.crash import Crash
from timetrial.records.format import Record
from timetrial.records.store import read_records
from timetrial.running import console
from timetrial.running.terminal import aligned, footnotes
from timetrial.running.work import Work
from timetrial.study.spec import Spec


def as_trials(work: Work) -> Work:
    """One trial for each workload, target and recipe, recorded apart from the study."""
    apart = {
        "trial": True,
        "repeat": 1,
        "runs_dir": (work.folder / "trials" / "runs").absolute(),
    }
    timed = [spec for spec in work.runs if spec.purpose.is_timed]
    trials = {spec.cell: spec.model_copy(update=apart) for spec in timed}
    left = Counter(spec.cell for spec in timed)
    changes = {"runs": list(trials.values()), "runs_left": [left[cell] for cell in trials]}
    work = work.model_copy(update=changes)
    if not trials:
        conclude(work, [])
        sys.exit(0)
    return work


def conclude(work: Work, crashes: Sequence[Crash]) -> None:
    problems = [
        f"{name} cannot run here, because {reason}." for name, reason in work.unserved.items()
    ]
    problems += map(str, crashes)
    rows = []
    totals = defaultdict[str, float](float)
    for spec, left in zip(work.runs, work.runs_left, strict=True):
        for trial in read_records(spec.folder).live:
            if problem := _problem(trial):
                problems.append(f"{_name(spec)} {problem}")
                continue
            seconds = projected_seconds(trial, spec.checkpoint_minutes, spec.purpose.forecast or 1)
            totals[spec.target_name] += seconds * left
            outlasts_a_job = work.scheduler and seconds > spec.target.hours * 3600
            note = "longer than 'hours', so it will be resumed" if outlasts_a_job else ""
            if trial.script and trial.is_timed_whole:
                note = f"no throughput, because {trial.script.why_whole}"
            rows.append([*spec.cell, str(left), console.duration(seconds), note])
    if rows:
        header = ["Workload", "Target", "Recipe", "Runs left", "Each", "Note"]
        marks, notes = footnotes([[row[-1]] if row[-1] else [] for row in rows])
        marked = [[*row[:-1], mark] for row, mark in zip(rows, marks, strict=True)]
        say("\n".join(["", aligned(header, marked), *notes, ""]))
    for target, seconds in totals.items():
        if math.isnan(seconds):
            say(
                f"The time on {target} is unknown, since a command without 'steps' runs to its end."
            )
        else:
            say(f"{target} needs about {console.duration(seconds)}, projected from a few steps.")
    if problems:
        lines = "".join(f"\n  {problem}" for problem in problems)
        if work.unserved:
            lines += "\nTo check only some targets, name them, as in `timetrial check gh200`."
        sys.exit(f"\nError: the check found {counted(len(problems), 'problem')}:{lines}")
    say("The check passed." if rows else "Nothing is left to measure.")


def _problem(trial: Record) -> str | None:
    if trial.script and trial.status != "ok":
        return "ran out of memory." if trial.status == "oom" else "diverged."
    if trial.status == "oom":
        return "ran out of memory. Lower 'batch_size' or 'image_size', or accept that result."
    if trial.status == "diverged":
        return "diverged. Lower 'lr', or set 'clip_grad'."
    if trial.effective.compile_failed:
        return (
            "would train without torch.compile, and so more slowly. Its log under logs/ says why: "
            "Triton needs a C compiler and Python.h on the node. Or set `compile: false`."
        )
    if trial.quality.error:
        return f"failed in evaluation with {trial.quality.error}. Its log is under logs/."
    return None


def _name(spec: Spec) -> str:
    return f"{spec.workload_name} on {spec.target_name} ({spec.recipe})"
