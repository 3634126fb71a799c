"""What the user reads in the terminal."""

import math
import shlex
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from timetrial.common.files import PROJECT, shown
from timetrial.common.messages import say
from timetrial.common.shares import percentage
from timetrial.data.store.decoded import Decoded
from timetrial.data.store.manifest import Manifest
from timetrial.launch.channel import Progress
from timetrial.pipeline.freshness import STALE
from timetrial.pipeline.scratch import Work
from timetrial.records.disturbance import disturbance
from timetrial.records.format import Record

SECONDS_BETWEEN_LINES = 30  # in a log file; a terminal's line is rewritten in place
TO_SAVE_MEMORY = (
    "To make it fit, set 'micro_batch', or use a recipe with 'activation_checkpointing', 'shard' "
    "or 'offload'. `timetrial fit` says which is enough."
)
MOST_NAMED = 3
CLEAR_LINE = "\r\x1b[K"


class RunDisplay:
    def __init__(self, title: str) -> None:
        self._live = sys.stderr.isatty()
        self._last_line = time.monotonic()
        self._first_seen: tuple[float, int] | None = None
        say(title)

    def update(self, progress: Progress) -> None:
        now = time.monotonic()
        text = f"  {progress.state}"
        if progress.step and not progress.steps:
            text += f": step {progress.step:,}"
        if progress.steps:
            if not self._first_seen:
                self._first_seen = now, progress.step
            since, first_step = self._first_seen
            text += f": step {progress.step:,} of {progress.steps:,}"
            if progress.step > first_step:
                pace = (now - since) / (progress.step - first_step)
                text += f", about {duration(pace * (progress.steps - progress.step))} left"
        if self._live:
            print(CLEAR_LINE + text, end="", file=sys.stderr, flush=True)
        elif now - self._last_line >= SECONDS_BETWEEN_LINES:
            self._last_line = now
            say(text)

    def finish(self, text: str) -> None:
        say(f"{CLEAR_LINE if self._live else ''}  {text}")


def run_result(record: Record) -> str:
    """The first repeat of a command also says what it wrote."""
    text = _result(record)
    if cause := disturbance(record):
        text += f"; disturbed: {cause}"
    if record.repeat == 1 and record.purpose.is_timed and (files := written_files(record)):
        text += f"\n  {files}"
    return text


def written_files(record: Record) -> str:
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


def unserved(work: Work) -> None:
    for name, reason in work.unserved.items():
        say(f"Not measured here: {name}, because {reason}.")
    if work.unserved:
        say(
            f"To measure there, run this study on that hardware and copy {work.study.runs_dir} "
            "back, or submit it with `--workflow-profile profiles/slurm` or `profiles/nrp` "
            "(see docs/guides/clusters.md)."
        )


def warnings(work: Work, caveats: Sequence[str]) -> None:
    for caveat in caveats:
        say(caveat)
    if any(caveat.startswith(STALE) for caveat in caveats):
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
