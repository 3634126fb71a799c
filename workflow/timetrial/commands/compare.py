"""`timetrial compare`: measure several commands, or revisions of one, afresh and in turns.

The sides are the points of one sweep, which is measured one round at a time.
"""

import os
import shutil
import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from timetrial.analysis.cells import finished, mean_of
from timetrial.analysis.coverage import coverage_row
from timetrial.analysis.doubts import Doubt
from timetrial.analysis.evidence import Evidence
from timetrial.analysis.gate import (
    EARLY_CONFIDENCE,
    FEWEST_ROUNDS,
    MOST_ROUNDS,
    is_settled,
    obstacle_of,
)
from timetrial.analysis.operators import OVERHEAD, UNLIKE
from timetrial.analysis.run_checks import failures
from timetrial.analysis.sweeps import Sweep
from timetrial.analysis.tables import build_tables, write_tables
from timetrial.commands import fresh_study
from timetrial.commands.comparison import Comparison, Side, Wishes, conclude, out_of_time
from timetrial.commands.typed_command import (
    INTERRUPTED,
    STOPPED,
    as_line,
    script_name,
    steps_for,
    this_target,
    try_command,
)
from timetrial.common.errors import InputError
from timetrial.common.git import commit_of
from timetrial.common.machine import this_machine, why_not
from timetrial.common.messages import say
from timetrial.launch.scripts.checkout import git_state
from timetrial.planning.plan import plan_runs
from timetrial.planning.targets import with_targets
from timetrial.publish.shown import shown_table
from timetrial.publish.text.operators import difference_sentences, overheads
from timetrial.records.matching import matching_records
from timetrial.records.store import StoredRecords, read_records
from timetrial.running.planning import plan
from timetrial.running.preflight import check_commands
from timetrial.running.study import measure
from timetrial.running.work import Work
from timetrial.study.command import WORK_TREE, Command
from timetrial.study.fields import validated
from timetrial.study.held_secrets import held_command
from timetrial.study.settings import Study, Target
from timetrial.study.spec import Spec

MOST_SIDES = 20
MORE_RUNS = "Allow more runs with --config max_repeats={most}, or use a quieter machine"


def compare(
    words: list[str],
    revisions: str | None,
    keys: dict[str, Any],
    hardware: dict[str, Any],
    overrides: Mapping[str, Any],
    wishes: Wishes,
) -> int:
    """`keys` are the workloads', `hardware` is the target's, and `overrides` are the study's."""
    key = "command" if revisions is None else "revision"
    sides = _commands(words, keys) if revisions is None else _revisions(revisions, words, keys)
    sides = {label: held_command(side) for label, side in sides.items()}
    if len(sides) > MOST_SIDES:
        raise InputError(
            f"there are over {MOST_SIDES} sides. Write a study with a `sweep` instead."
        )
    target_name, target = _target(list(sides.values()), hardware)
    first = next(iter(sides.values()))
    name = script_name(first)
    settings: dict[str, Any] = {
        "name": fresh_study.new_name("compare", name),
        "targets": {target_name: target},
        "margin": wishes.margin,
    }
    settings |= {"max_repeats": MOST_ROUNDS, **overrides}
    study = _study(name, key, sides, settings)
    fresh_study.require_new(study, "compare")
    check_commands(plan_runs(study, StoredRecords(), this_machine()).runs, this_machine())

    is_interrupted = False
    is_out_of_time = False
    explained = None
    with fresh_study.results_folder(study.results), _time_limit(wishes.seconds) as is_up:
        try:
            if not first.steps:
                log = study.results / "logs" / "trial.log"
                trial = try_command(name, first, target_name, target, study.results, log)
                # If the first side has ended by itself, the others are stopped at its length.
                steps = {"steps": trial.effective.steps, **steps_for(trial, first)}
                sides = {label: side.model_copy(update=steps) for label, side in sides.items()}
                study = _study(name, key, sides, settings)
            _measure(study.model_copy(update={"explain": False}), name, wishes.limit)
            if study.explain:
                explained = _explained(_as_measured(study), name)
        except STOPPED:
            is_out_of_time = is_up.is_set()
            is_interrupted = not is_out_of_time
        fresh_study.ignore_stop_signals()  # the rest takes a moment, and keeps the finished runs
    if not read_records(study.runs_dir).live:
        fresh_study.remove_results(study.results)
        if is_out_of_time:
            say("\nThe time limit was reached before the first run had finished. Raise it.")
            return out_of_time(wishes)
        say("\nInterrupted before the first run had finished.")
        return INTERRUPTED
    study = _as_measured(study)
    fresh_study.write_study(study)
    comparison = explained or _comparison(_sweep(study, name))
    comparison.is_interrupted = is_interrupted
    if is_out_of_time:
        comparison.is_out_of_time = True
        comparison.more_runs = "Raise --time-limit, or use a quieter machine"
    return conclude(comparison, wishes, study.results)


def _commands(lines: list[str], keys: dict[str, Any]) -> dict[str, Command]:
    if len(lines) < 2 or not all(
        " " in line or "/" in line or shutil.which(line) for line in lines
    ):
        raise InputError(
            "give two or more commands, each in quotes, as in 'python old.py' 'python new.py'. For "
            "one command at several commits, write --revisions OLD,NEW -- COMMAND."
        )
    commands = [validated(Command, {"command": line, **keys}) for line in lines]
    return _labelled([command.without_paths().command for command in commands], commands)


def _revisions(typed: str, words: list[str], keys: dict[str, Any]) -> dict[str, Command]:
    """Each side gets its commit now, so that a branch that moves meanwhile changes nothing."""
    names = [name.strip() for name in typed.split(",")]
    if len(names) == 1:
        names.append(WORK_TREE)
    commands = []
    for name in names:
        command = validated(Command, {"command": as_line(words), "revision": name, **keys})
        git_state(command)
        if name != WORK_TREE:
            command = command.model_copy(update={"revision": commit_of(Path(), name)})
        commands.append(command)
    here = git_state(commands[0].model_copy(update={"revision": None}))
    if here and here.is_dirty and WORK_TREE not in names:
        say(f"Uncommitted changes are not measured. For those, add the revision `{WORK_TREE}`.")
    return _labelled(["work tree" if name == WORK_TREE else name for name in names], commands)


def _labelled(labels: list[str], commands: list[Command]) -> dict[str, Command]:
    """A side may be given twice, to see the machine's noise."""
    sides: dict[str, Command] = {}
    for number, (label, command) in enumerate(zip(labels, commands, strict=True), 1):
        sides[f"{label} (side {number})" if label in sides else label] = command
    return sides


def _target(commands: Sequence[Command], hardware: dict[str, Any]) -> tuple[str, Target]:
    machine = this_machine()
    targets = dict(this_target(command.words, machine, **hardware) for command in commands)
    if len(targets) > 1:
        raise InputError(
            "the commands use different numbers of processes. To compare those, write a study "
            "with a target for each, and {processes} in its command."
        )
    name, target = targets.popitem()
    if reason := why_not(target.needs, machine):
        raise InputError(f"it cannot be measured here, because {reason}.")
    return name, target


def _study(name: str, key: str, sides: dict[str, Command], settings: dict[str, Any]) -> Study:
    labels = {f"{name}+{number}": label for number, label in enumerate(sides, 1)}
    workloads = {point: sides[label] for point, label in labels.items()}
    points = {point: {"sweep": name, "values": {key: label}} for point, label in labels.items()}
    study = validated(Study, settings | {"workloads": workloads, "sweep_points": points})
    return with_targets(study, StoredRecords(), this_machine())


@contextmanager
def _time_limit(seconds: float | None) -> Iterator[threading.Event]:
    """Stop as Ctrl-C does, once the time is up. The event says that it is."""
    is_up = threading.Event()

    def stop() -> None:
        is_up.set()
        os.kill(os.getpid(), signal.SIGINT)

    timer = threading.Timer(seconds or 0, stop)
    if seconds:
        timer.start()
    try:
        yield is_up
    finally:
        timer.cancel()


def _as_measured(study: Study) -> Study:
    """The study with as many repeats as it has had rounds."""
    rounds = max(record.repeat for record in read_records(study.runs_dir).live)
    return study.model_copy(update={"repeats": rounds})


def _sweep(study: Study, name: str) -> Sweep:
    return Sweep(Evidence(study, matching_records(study, read_records(study.runs_dir).live)), name)


def _measure(study: Study, name: str, limit: float | None) -> None:
    """Add rounds until the answer is clear, unless the number of repeats is fixed."""
    is_fixed = isinstance(study.repeats, int)
    most = study.repeats if isinstance(study.repeats, int) else study.max_repeats
    for rounds in range(1, most + 1):
        study = study.model_copy(update={"repeats": rounds})
        title = f"Round {rounds} of {most if is_fixed else f'at most {most}'}"
        for message in _measure_round(study, title):
            raise InputError(message)
        sweep = _sweep(study, name)
        first, *others = sweep.evidence.records
        if not all(map(sweep.evidence.runs, [first, *others])):
            break
        strict = (sweep.ratio(cell, first, EARLY_CONFIDENCE) for cell in others)
        may_stop = rounds >= FEWEST_ROUNDS and not is_fixed
        if may_stop and all(is_settled(ratio, study.margin, limit) for ratio in strict):
            break


def _measure_round(study: Study, title: str, stops_at_a_crash: bool = True) -> list[str]:
    """Do the runs that the study lacks. Returns a message for each that crashed."""

    def side(spec: Spec) -> str:
        (label,) = study.sweep_points[spec.workload_name].values.values()
        return label

    def describe(work: Work, number: int) -> tuple[str, Path]:
        spec = work.runs[number - 1]
        name = "profile" if spec.purpose.explain else f"r{spec.repeat}"
        return f"{title}: {side(spec)}", study.results / "logs" / f"{spec.workload_name}-{name}.log"

    work = plan(study, state=study.results / fresh_study.STATE)
    crashes = measure(work, describe, stops_at_a_crash)
    fresh_study.require_unedited(study)
    return [
        f"{side(work.runs[number - 1])}: {crash.reason}\n  Its output is in {crash.log}."
        for number, crash in crashes.items()
    ]


def _explained(study: Study, name: str) -> Comparison:
    """Profile each side once, after all timed runs. Their result stands whatever happens here."""
    sweep = _sweep(study, name)
    comparison = _comparison(sweep)
    if not all(side.speeds for side in comparison.sides):
        return comparison
    try:
        if _measure_round(study, "Profile", stops_at_a_crash=False):
            comparison.notes.append("a profiled run failed, so its side is not explained")
    except STOPPED:
        comparison.notes.append("the profiling was interrupted")
    write_tables(build_tables(study, read_records(study.runs_dir).live), study.results)
    operators, profiles = (shown_table(study.results, name) for name in ("operators", "profiles"))
    labels = dict(zip(map(study.label, sweep.points), comparison.sides, strict=True))
    base = comparison.sides[0].label
    for name, rows in operators.groupby("workload", sort=False):
        sentences = [
            *difference_sentences(rows, labels[name].label, base),
            *overheads(rows.iloc[0]),
        ]
        doubts = rows.doubts.iloc[0]
        sentences += [f"Doubt: {kind}." for kind in (OVERHEAD, UNLIKE) if kind in doubts]
        comparison.causes.append(f"{labels[name].label}: {' '.join(sentences)}")
    for row in profiles[profiles.operator == ""].itertuples():
        labels[row.workload].remarks.append(row.note)
    if operators.empty and profiles[profiles.operator != ""].workload.nunique() == len(labels):
        comparison.notes.append("no side is shown to be faster or slower, so none is explained")
    return comparison


def _comparison(sweep: Sweep) -> Comparison:
    evidence = sweep.evidence
    first = next(iter(evidence.records))
    sides: list[Side] = []
    for cell, records in evidence.records.items():
        (label,) = sweep.points[cell[0]].values.values()
        runs = evidence.runs(cell)
        side = Side(label, sweep.speeds(cell), mean_of(run.timed_seconds for run in runs))
        side.remarks = list(map(str, evidence.remarks(cell)))
        side.coverage = coverage_row(runs)
        side.failure = ", ".join(failures(records))
        if records and (git := records[0].git):
            side.commit = git.commit + ("-dirty" if git.is_dirty else "")
        if cell != first and runs and evidence.runs(first):
            side.ratio = sweep.ratio(cell, first)
            side.doubts = [
                _with_its_side(doubt, sides[0]) for doubt in evidence.doubts(cell, first)
            ]
            mine, theirs = (finished(evidence.matching[each]) for each in (cell, first))
            side.obstacle = obstacle_of(mine, theirs, side.doubts, sweep.study.margin)
        sides.append(side)
    steps = {run.effective.steps for cell in evidence.records for run in evidence.runs(cell)}
    advice = MORE_RUNS.format(most=2 * sweep.study.max_repeats)
    return Comparison(sides, sweep.unit, steps.pop() if len(steps) == 1 else None, more_runs=advice)


def _with_its_side(doubt: Doubt, first: Side) -> Doubt:
    """Name the first side as the user did, and not as a point of a sweep."""
    return replace(doubt, side=first.label) if doubt.side else doubt
