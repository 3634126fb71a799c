"""What the user reads in the terminal."""

import math
import shlex
from collections.abc import Sequence
from pathlib import Path

from timetrial.common.files import PROJECT, shown
from timetrial.common.messages import counted, say
from timetrial.common.progress import progress_bar
from timetrial.common.shares import percentage
from timetrial.data.store.decoded import Decoded
from timetrial.data.store.manifest import Manifest
from timetrial.launch.channel import Progress
from timetrial.records.crash import Crash
from timetrial.records.disturbance import disturbance
from timetrial.records.format import Record
from timetrial.running.work import SUMMARY, Outcome, Work, read_outcome
from timetrial.study.settings import Study
from timetrial.study.spec import Spec

TO_SAVE_MEMORY = (
    "To make it fit, set 'micro_batch', or use a recipe with 'activation_checkpointing', 'shard' "
    "or 'offload'. `timetrial fit` says which is enough."
)
MOST_NAMED = 3
INTERRUPTED = "Interrupted. No record is lost, and the same command goes on from here."


class RunDisplay:
    """A run's title, then a bar for each of its stages, and then how it went."""

    def __init__(self, title: str) -> None:
        say(title)
        self._stage = "", 0
        self._bar = progress_bar("")

    def update(self, progress: Progress) -> None:
        if (progress.state, progress.steps) != self._stage:
            self._stage = progress.state, progress.steps
            self._bar.close()
            unit = "steps" if progress.steps or progress.state == "training" else ""
            self._bar = progress_bar(f"  {progress.state}", progress.steps, unit, progress.step)
        self._bar.update(progress.step - self._bar.n)

    def finish(self, text: str) -> None:
        self._bar.close()
        say(f"  {text}")


def run_result(record: Record, is_trial: bool = False) -> str:
    """The first repeat of a command also says what it wrote, as does a trial that downloaded."""
    if is_trial:
        text = "it runs" if record.status == "ok" else _result(record)
        tells_of_files = bool(record.script and record.script.kept)
    else:
        cause = disturbance(record)
        text = f"{_result(record)}; disturbed: {cause}" if cause else _result(record)
        tells_of_files = record.repeat == 1 and record.purpose.is_timed
    files = _written_files(record) if tells_of_files else ""
    return f"{text}\n  {files}" if files else text


def _written_files(record: Record) -> str:
    parts = []
    if record.script and record.script.discarded:
        parts.append(f"{_some(record.script.discarded)} (discarded; your files are unchanged)")
    if record.script and record.script.kept:
        parts.append(f"{_some(record.script.kept)} (kept until the last run)")
    return f"It wrote {', and '.join(parts)}." if parts else ""


def _some(names: list[str]) -> str:
    return ", ".join(names[:MOST_NAMED]) + (" and more" if len(names) > MOST_NAMED else "")


def _result(record: Record) -> str:
    if record.status == "diverged":
        return "diverged (recorded)"
    if record.status == "oom":
        result = "ran out of memory (recorded)"
        return result if record.script else f"{result}. {TO_SAVE_MEMORY}"
    if record.profile:
        why = record.profile.why_none
        return f"not profiled, because {why}" if why else f"{record.profile.steps} steps profiled"
    if record.purpose.largest_batch:
        return f"{record.probes.largest_batch:,} samples fit in one pass"
    if record.script and record.is_timed_whole:
        return f"{record.clocks.total:,.1f} s; no throughput, because {record.script.why_whole}"
    quality = record.quality
    score = "" if quality.value is None else f", {quality.metric} {quality.value:.3f}"
    speed = f"{record.samples_per_second:,.1f} samples/s"
    if quality.error:
        return f"{speed}, but evaluation failed with {quality.error} (recorded)"
    if record.purpose.forecast:
        return f"{speed} over the first {percentage(record.purpose.forecast)} of the steps"
    if record.reached:
        score += f", target reached in {duration(record.evaluations[-1].seconds)}"
    elif record.reached is not None:
        score += ", target missed"
    return f"{speed}{score}, {duration(record.clocks.total or 0)} in all"


def dataset_result(name: str, manifest: Manifest, summary: Path) -> str:
    facts = manifest.facts
    unit = "images" if manifest.typical_size else "samples"
    kinds = "classes" if manifest.classes else "tokens in the vocabulary"
    skipped = "Files" if manifest.typical_size or facts.layout == "text" else "Rows"
    sentences = [
        f"Prepared {name} ({facts.layout}): {facts.splits['train'].samples:,} training and "
        f"{facts.splits['val'].samples:,} validation {unit}, {facts.classes:,} {kinds}."
    ]
    if manifest.read:
        sentences.append(f"Read {manifest.read}.")
    if manifest.not_read:
        sentences.append(f"Not read: {manifest.not_read}.")
    sentences += facts.notes
    if manifest.skipped:
        first = manifest.skipped[0]
        sentences.append(
            f"{skipped} skipped: {len(manifest.skipped):,} ({first.file}: {first.reason})."
        )
    if manifest.skipped or manifest.repaired:
        sentences.append(f"Each is listed in {summary}.")
    sheet = summary.with_suffix(".jpg")
    if sheet.exists():
        sentences.append(f"Samples: {sheet}")
    return " ".join(sentences)


def decoded_result(name: str, decoded: Decoded, seconds: float) -> str:
    height, width = decoded.size
    size = f"{decoded.nbytes / 1e6:,.1f} MB"
    return f"Decoded {name} at {height}×{width}: {size} in {duration(seconds)}."


def added_runs(study: Study, specs: Sequence[Spec]) -> None:
    again = sum(bool(spec.known_runs) for spec in specs)
    if again:
        say(f"Measuring {counted(again, 'run')} again.")
    if len(specs) > again:
        margin = percentage(study.margin)
        say(f"Adding {counted(len(specs) - again, 'run')}, for a margin of {margin}.")


def last_words(work: Work) -> str:
    """Print what was left out or is stale, and return the summary, which is to come last."""
    unserved(work)
    warnings(work, read_outcome(work.folder))
    return summary_in(work.folder)


def summary_in(call: Path) -> str:
    """There is none if the goal was only a table or a figure."""
    return (call / SUMMARY).read_text(encoding="utf-8") if (call / SUMMARY).exists() else ""


def crash_message(work: Work, crashes: Sequence[Crash]) -> str:
    return (
        f"\nError: {len(crashes)} of {len(work.runs)} runs left no record. The same command "
        "tries them again.\n" + "\n".join(f"  {crash}" for crash in crashes)
    )


def unserved(work: Work) -> None:
    for name, reason in work.unserved.items():
        say(f"Not measured here: {name}, because {reason}.")
    if work.unserved:
        say(
            f"To measure there, run this study on that hardware and copy {work.study.runs_dir} "
            "back, or submit it with `--workflow-profile profiles/slurm` or `profiles/nrp` "
            "(see docs/guides/clusters.md)."
        )


def warnings(work: Work, outcome: Outcome) -> None:
    for caveat in outcome.caveats:
        say(caveat)
    if outcome.has_stale_records:
        words = ["timetrial", "redo", "--stale"]
        words += [word for file in work.files for word in ("--configfile", shown(file))]
        words += [word for setting in work.settings for word in ("--config", setting)]
        rerun = rerun_command(work.files, work.settings)
        say(f"To measure the stale ones again: {shlex.join(words)} && {rerun}")


def study_arguments(files: Sequence[Path], settings: Sequence[str]) -> list[str]:
    """The words that tell Snakemake which study to run."""
    words = ["--configfile", *map(shown, files)] if files else []
    return [*words, "--config", *settings] if settings else words


def rerun_command(files: Sequence[Path], settings: Sequence[str]) -> str:
    snakefile = [] if Path("Snakefile").exists() else ["--snakefile", str(PROJECT / "Snakefile")]
    return shlex.join(
        ["snakemake", *snakefile, "--cores", "all", *study_arguments(files, settings)]
    )


def duration(seconds: float) -> str:
    if math.isnan(seconds):
        return "unknown"
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 3600 else f"{seconds / 3600:.1f} hours"
