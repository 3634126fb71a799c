"""`timetrial tune`: try changes on the user's script, and measure those that gain afresh.

Each stage is a study of one command, whose recipes are the changes. All share one results folder.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from timetrial.analysis import tuning
from timetrial.analysis.cells import pace_of
from timetrial.analysis.evidence import Evidence
from timetrial.analysis.tuning import STAGES, Outcome
from timetrial.commands import fresh_study
from timetrial.commands.tune_answer import Answer, conclude
from timetrial.commands.typed_command import (
    INTERRUPTED,
    STOPPED,
    as_line,
    script_name,
    steps_for,
    this_target,
    try_command,
    with_steps,
)
from timetrial.common.errors import InputError, about
from timetrial.common.files import require_output
from timetrial.common.machine import cpu_has_bf16, this_machine, why_not
from timetrial.common.messages import say
from timetrial.planning.plan import plan_runs
from timetrial.planning.targets import with_targets
from timetrial.records.format import Record
from timetrial.records.matching import matching_records
from timetrial.records.store import StoredRecords, read_records
from timetrial.running.planning import plan
from timetrial.running.preflight import check_commands
from timetrial.running.study import measure
from timetrial.running.work import Work
from timetrial.study.command import Command
from timetrial.study.fields import validated
from timetrial.study.held_secrets import held_command
from timetrial.study.recipe import CHANGES, Recipe
from timetrial.study.settings import Study
from timetrial.study.spec import Cell

SETTINGS = ("disturbed", "order_seed", "stall_minutes", "name")
BASE = "before"
ALL = "all"
SECONDS_TO_TIME = 6
ROUNDS = 3
MOST_ROUNDS = 6
MOST_SECONDS = 14 * 60  # rounds beyond the fewest are run only if the search should end by then
RESERVED_RUNS = 12  # for one more round of a stage, and the fresh rounds


class BaseFailedError(InputError):
    """The script has failed with only those changes that were already kept."""


def tune(
    words: list[str],
    keys: dict[str, Any],
    hardware: dict[str, Any],
    changes: str | None,
    repeats: int | None,
    overrides: Mapping[str, Any],
    csv: Path | None,
) -> int:
    """`keys` are the workload's, `hardware` is the target's, and `overrides` are the study's."""
    if unknown := [key for key in overrides if key not in SETTINGS]:
        raise InputError(f"--config: `tune` takes {', '.join(SETTINGS)}, but not '{unknown[0]}'.")
    with about("--"):
        asked = validated(Recipe, {"changes": changes}).changes
    if changes is not None and not asked:
        raise InputError(f"--changes: name some of {', '.join(CHANGES)}.")
    if csv:
        require_output(csv)
    command = held_command(validated(Command, {"command": as_line(words), **keys}))
    target_name, target = this_target(command.words, this_machine(), **hardware)
    if reason := why_not(target.needs, this_machine()):
        raise InputError(f"it cannot be measured here, because {reason}.")
    name = script_name(command)
    settings = {"name": fresh_study.new_name("tune", name), "targets": {target_name: target}}
    search = Search(name, command, settings | dict(overrides), asked, repeats)
    study = search.study(name, command, {BASE: []}, 1)
    fresh_study.require_new(study, "tune")
    check_commands(plan_runs(study, StoredRecords(), this_machine()).runs, this_machine())

    with fresh_study.results_folder(study.results):
        try:
            log = study.results / "logs" / "trial.log"
            answer = search.run(
                try_command(
                    name, command, target_name, target, study.results, log, needs_steps=True
                )
            )
        except STOPPED:
            fresh_study.ignore_stop_signals()
            say(f"\nInterrupted, so no change is proven. The records are in {study.results}.")
            return INTERRUPTED
    conclude(answer, study.results, csv)
    return 0


@dataclass
class Search:
    name: str
    command: Command
    settings: dict[str, Any]  # of each stage's study
    asked: list[str]  # the changes to try whatever the diagnosis says; if none, it chooses
    repeats: int | None
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    kept: list[str] = field(default_factory=list)
    runs_done: int = 0
    started: float = field(default_factory=time.monotonic)

    def run(self, trial: Record) -> Answer:
        has_own_steps = bool(self.command.steps)
        if not has_own_steps:
            # A script that has ended by itself is stopped at that length.
            steps = {
                "steps": trial.effective.steps,
                **steps_for(trial, self.command, SECONDS_TO_TIME),
            }
            self.command = self.command.model_copy(update=steps)
        command = self.command
        original = best = self._stage("stage1", command, {}, most_rounds=1)[BASE]
        for number, stage in enumerate(STAGES, 1):
            candidates = {c: [*self.kept, c] for c in stage if self._is_worth_trying(c, best)}
            if not candidates:
                continue
            say(f"\nStage {number} of {len(STAGES)}: {', '.join(candidates)}")
            try:
                runs = self._stage(f"stage{number}", command, candidates)
            except BaseFailedError as error:
                if not self.kept:
                    raise
                self._give_up_the_last_kept(list(candidates), str(error))
                continue
            best = self._keep(list(candidates), runs)
            say(f"Gaining so far: {', '.join(self.kept) or 'nothing'}.")
            if self.kept and not has_own_steps:  # so that its runs are as long as before
                command = with_steps(self.command, self._steps_at_the_pace_of(best, original))
        if self.kept:
            best = self._confirm()
        shown = [self.outcomes[change] for change in (*CHANGES, ALL) if change in self.outcomes]
        if ALL not in self.outcomes:
            shown.append(Outcome(ALL, notes=["no change was kept"]))
        return Answer(self.name, shown, best)

    def study(
        self, workload: str, command: Command, recipes: Mapping[str, list[str]], repeats: int
    ) -> Study:
        settings = {"workloads": {workload: command}, "repeats": repeats, "baseline_recipe": BASE}
        settings["recipes"] = {name: {"changes": changes} for name, changes in recipes.items()}
        return with_targets(
            validated(Study, self.settings | settings), StoredRecords(), this_machine()
        )

    def runs_left(self) -> int:
        """How many more runs would end in time, at the pace of those so far."""
        seconds = time.monotonic() - self.started
        return int((MOST_SECONDS - seconds) / (seconds / self.runs_done))

    def _steps_at_the_pace_of(self, runs: Sequence[Record], original: Sequence[Record]) -> int:
        return round((self.command.steps or 1) * max(1, pace_of(original[0]) / pace_of(runs[0])))

    def _is_worth_trying(self, change: str, runs: Sequence[Record]) -> bool:
        if self.asked:
            return change in self.asked
        has_bf16 = runs[0].effective.device != "cpu" or cpu_has_bf16()
        if reason := tuning.why_pointless(change, runs, has_bf16):
            self.outcomes[change] = Outcome(change, fault=reason)
        return not reason

    def _give_up_the_last_kept(self, on_top: list[str], why: str) -> None:
        failed = self.kept.pop()
        self.outcomes[failed].fault = f"a later run failed: {why}"
        for change in on_top:
            self.outcomes[change] = Outcome(
                change, fault=f"not tried to the end, as {failed} failed"
            )

    def _keep(self, tried: list[str], runs: Mapping[str, list[Record]]) -> list[Record]:
        """Returns the fastest runs of the stage."""
        gaining = [self.outcomes[change] for change in tried if self.outcomes[change].gains]
        gaining.sort(key=lambda outcome: outcome.ratio.value if outcome.ratio else 0, reverse=True)
        if set(tried) == set(tuning.ALTER_THE_ARITHMETIC):  # under autocast, TF32 adds nothing
            for other in gaining[1:]:
                other.notes.append(f"{gaining[0].change} gains more")
            gaining = gaining[:1]
        for outcome in (self.outcomes[change] for change in tried):
            if self.kept and outcome.ratio and not outcome.fault:
                outcome.notes.append(f"on top of {', '.join(self.kept)}")
        self.kept += [outcome.change for outcome in gaining]
        return runs[gaining[0].change if gaining else BASE]

    def _confirm(self) -> list[Record]:
        """Measure the kept changes afresh, since the best of many is flattered."""
        changes = self.kept
        self.kept = []
        # Their number is fixed first, or stopping at a good moment would flatter the interval.
        needed = min(self.outcomes[change].fresh_rounds for change in changes)
        rounds = max(tuning.FEWEST_FRESH_ROUNDS, min(needed, self.runs_left() // 2))
        say(f"\nLast, {self.repeats or rounds} fresh rounds against the original")
        runs = self._stage(None, self.command, {ALL: changes}, rounds)
        is_confirmed = self.outcomes[ALL].is_kept = self.outcomes[ALL].gains
        for change in changes:
            self.outcomes[change].is_kept = is_confirmed
            if not is_confirmed:
                self.outcomes[change].notes.append("fresh runs did not confirm it")
        return runs[ALL if is_confirmed else BASE]

    def _stage(
        self,
        stage: str | None,
        command: Command,
        candidates: dict[str, list[str]],
        most_rounds: int = MOST_ROUNDS,
    ) -> dict[str, list[Record]]:
        """Add rounds, each with the base, and drop a candidate once its outcome is clear."""
        workload = f"{self.name}-{stage}" if stage else self.name
        runs: dict[str, list[Record]] = {}
        unsettled = dict(candidates)
        for rounds in range(1, (self.repeats if self.repeats and candidates else most_rounds) + 1):
            study = self.study(workload, command, {BASE: self.kept} | unsettled, rounds)
            crashes = self._measure(study, rounds)
            evidence = Evidence(study, matching_records(study, read_records(study.runs_dir).live))
            cells = {cell[2]: cell for cell in evidence.records}
            runs |= {name: evidence.runs(cell) for name, cell in cells.items()}
            if BASE in crashes or len(runs[BASE]) < len(evidence.records[cells[BASE]]):
                why = crashes.get(BASE, "it diverged or ran out of memory.")
                raise BaseFailedError(why)
            for name, changes in list(unsettled.items()):
                outcome = self.outcomes[name] = self._outcome(
                    evidence, cells[name], changes, crashes
                )
                if self._is_settled(outcome, rounds, has_time=self.runs_left() >= RESERVED_RUNS):
                    del unsettled[name]
            if not unsettled:
                break
        if not stage:
            fresh_study.write_study(study)
        return runs

    def _is_settled(self, outcome: Outcome, rounds: int, has_time: bool) -> bool:
        """Losses are judged only after ROUNDS, when the spread of the base's own runs is known."""
        if outcome.fault:
            return rounds >= ROUNDS or "losses differ" not in outcome.fault
        if self.repeats or outcome.change == ALL:
            return False
        if rounds < ROUNDS:
            return not outcome.may_gain
        return outcome.gains or not (outcome.may_gain and has_time)

    def _outcome(
        self, evidence: Evidence, cell: Cell, changes: list[str], crashes: Mapping[str, str]
    ) -> Outcome:
        name = cell[2]
        if name in crashes:
            return Outcome(name, fault=f"it crashed: {crashes[name]}")
        baseline = evidence.baseline(cell)
        runs = evidence.runs(cell)
        base = evidence.runs(baseline)
        outcome = Outcome(name, fault=tuning.fault_of(changes, evidence.records[cell], base))
        if outcome.fault and "losses" not in outcome.fault:
            return outcome
        outcome.ratio = evidence.ratio([(cell, baseline)])
        outcome.doubts = evidence.doubts(cell, baseline)
        if outcome.gains:
            outcome.fresh_rounds = tuning.fresh_rounds(
                [pace_of(run) for run in runs], [pace_of(run) for run in base]
            )
        edits = (runs[0].script and runs[0].script.edits) or {}
        outcome.edits = edits.get(name, [])
        if name == "compile":
            outcome.seconds_to_repay = tuning.seconds_to_repay(runs, base)
        return outcome

    def _measure(self, study: Study, rounds: int) -> dict[str, str]:
        """Do the runs that the study lacks. Returns why each recipe crashed, if it did."""

        def describe(work: Work, number: int) -> tuple[str, Path]:
            spec = work.runs[number - 1]
            changes = " + ".join(spec.software.changes) or "as it is"
            log = study.results / "logs" / f"{spec.workload_name}-{spec.recipe}-r{spec.repeat}.log"
            return f"{self.name}, {changes} (run {rounds})", log

        work = plan(study, state=study.results / fresh_study.STATE)
        crashes = measure(work, describe)
        self.runs_done += len(work.runs)
        fresh_study.require_unedited(study)
        return {
            work.runs[number - 1].recipe: f"{crash.reason.rstrip('.')} (see {crash.log})"
            for number, crash in crashes.items()
        }
