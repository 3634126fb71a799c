"""One call of Snakemake, planned while the Snakefile is read."""

import atexit
import logging
import re
import shlex
import sys
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from timetrial.data.download import weights_path
from timetrial.data.source import Source, sources_of
from timetrial.measure.launch import python_path
from timetrial.pipeline import console
from timetrial.pipeline.freshness import caveats, find_stale, report_digest
from timetrial.pipeline.preflight import rehearse_new, require_enough_samples
from timetrial.pipeline.scratch import Scratch, Work, run_name, run_number
from timetrial.study.errors import InputError, exit_on_input_error
from timetrial.study.files import write_atomically
from timetrial.study.loading import load_study
from timetrial.study.machine import this_machine
from timetrial.study.plan import matching_records, plan_runs, with_targets
from timetrial.study.settings import NO_RUNS, Study
from timetrial.study.shelf import Shelf, read_shelf

SCHEDULER_CHATTER = re.compile(r"Select jobs to execute\.\.\.|Execute \d+ jobs\.\.\.")
JOB_FAILED = ("RuleException", "Shutting down", "Exiting because a job execution failed")
NO_DATA_HINT = " To rebuild the report from the records alone, add `--config measure=none`."


@dataclass
class Call:
    """The rules ask this object for their files."""

    work: Work
    scratch: Scratch
    to_prepare: list[Source]
    outcome: Path  # this call's; or an earlier call's, while that is still true

    def command(self, own_environment: bool) -> str:
        """How a job starts. With conda or a container, `python` is that environment's."""
        python = "python" if own_environment else sys.executable
        command = [python, "-m", "timetrial.pipeline.jobs", str(self.outcome.parent)]
        return f"PYTHONPATH={shlex.quote(python_path())} {shlex.join(command)}"

    def download_for(self, key: str) -> list[Path]:
        sources = [source for source in self.to_prepare if source.key == key]
        return [self.scratch.receipt("download", s.name) for s in sources if s.needs_download]

    @property
    def data_receipts(self) -> list[Path]:
        missing_weights = {
            spec.workload.weights: self.scratch.receipt("weights", spec.workload_name)
            for spec in self.work.runs
            if spec.workload.weights
            and not weights_path(spec.workload.weights, spec.data_dir).exists()
        }
        prepared = [self.scratch.receipt("prepare", source.key) for source in self.to_prepare]
        return [*prepared, *missing_weights.values()]

    @property
    def problem_file(self) -> Path:
        return Scratch(self.outcome.parent).problem_file

    @property
    def run_names(self) -> list[str]:
        return [run_name(number, spec) for number, spec in enumerate(self.work.runs, 1)]

    def priority(self, run: str) -> int:
        return len(self.work.runs) - run_number(run) + 1

    def finish(self) -> None:
        """Show the result, and fail if a run crashed, now that the rest is in the report."""
        outcome = Scratch(self.outcome.parent).outcome()
        if outcome is None or not (self.work.study.results / "report.html").exists():
            return  # the user asked for an earlier file
        if self.outcome.parent == self.scratch.folder:
            self.warn(outcome.caveats)
        if self.outcome.parent != self.scratch.folder or not outcome.crashes:
            atexit.register(console.summary, outcome.study.results)  # after Snakemake's last words
            return
        console.summary(outcome.study.results)
        lines = [
            f"  {crash.run}: {crash.reason}\n    log: {crash.log}" for crash in outcome.crashes
        ]
        sys.exit(
            f"\nError: {len(lines)} of {len(self.work.runs)} runs crashed and left no record. "
            "The same command tries them again.\n" + "\n".join(lines)
        )

    def is_news(self, record: logging.LogRecord) -> bool:
        """A filter for Snakemake's log, whose chatter would break up a run's progress line."""
        message = str(record.msg)
        if self.problem_file.exists() and message.startswith(JOB_FAILED):
            return False  # `explain_failure` says why, in the user's terms
        return not SCHEDULER_CHATTER.fullmatch(message)

    def explain_failure(self) -> None:
        if self.problem_file.exists():
            sys.exit(f"\nError: {self.problem_file.read_text(encoding='utf-8')}")

    def warn(self, notes: Sequence[str]) -> None:
        console.warnings(self.work.unserved, notes, self.work.remeasure_command)


def plan_call(files: Sequence[Path], overrides: Mapping[str, Any]) -> Call:
    with exit_on_input_error():
        typed = load_study(files, overrides)
        shelf, machine = read_shelf(typed.runs_dir), this_machine()
        study, plan = with_targets(typed, shelf, machine), plan_runs(typed, shelf, machine)
        command = console.remeasure_command(files, overrides)
        work = Work(study=study, runs=plan.runs, unserved=plan.unserved, remeasure_command=command)
        root, sources = Scratch.root(study.name), sources_of(study)
        to_prepare = _sources_to_prepare(work, shelf, sources)
        rehearse_new(work.runs, root / "rehearsed")
    scratch = Scratch(root / f"call-{uuid.uuid4().hex[:8]}")
    call = Call(work, scratch, to_prepare, scratch.outcome_file)
    if not work.runs and not to_prepare:
        notes = caveats(shelf, find_stale(study, shelf, sources))
        if earlier := _outcome_with(report_digest(study, shelf, notes), root):
            call.outcome = earlier
            call.problem_file.unlink(missing_ok=True)
            call.warn(notes)
            console.say(f"No new runs or records. Report: {study.results / 'report.html'}")
            return call
    write_atomically(scratch.work_file, work.model_dump_json())
    return call


def _outcome_with(digest: str, root: Path) -> Path | None:
    for scratch in map(Scratch, root.glob("call-*")):
        if (outcome := scratch.outcome()) and outcome.digest == digest:
            return scratch.outcome_file
    return None


def _sources_to_prepare(work: Work, shelf: Shelf, sources: Mapping[str, Source]) -> list[Source]:
    """Those that the new runs need, and those that show whether old records are stale."""
    needed = {spec.workload_name: spec for spec in work.runs}
    for name, spec in needed.items():
        try:
            sources[name].require_fit(name)
        except InputError as error:
            hint = NO_DATA_HINT if shelf.live and not sources[name].root.exists() else ""
            raise InputError(f"{error}{hint}") from None
        if manifest := sources[name].manifest():
            require_enough_samples(spec, manifest)
    names = [*needed, *_measured_with_data_at_hand(work.study, shelf, sources)]
    return [
        source for source in dict.fromkeys(sources[name] for name in names) if not source.manifest()
    ]


def _measured_with_data_at_hand(
    study: Study, shelf: Shelf, sources: Mapping[str, Source]
) -> list[str]:
    if study.measure == (NO_RUNS,):
        return []
    names = []
    for name in {cell[0] for cell, found in matching_records(study, shelf.live).items() if found}:
        with suppress(InputError):  # without its data, a measured workload is still reported
            sources[name].require_fit(name)
            if not sources[name].needs_download:
                names.append(name)
    return sorted(names)
