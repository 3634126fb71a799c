"""`timetrial compare --logs`: compare runs that are over."""

import glob
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path
from statistics import fmean

import numpy as np

from timetrial.analysis.doubts import Doubt, both_sides
from timetrial.analysis.external import event_files, logs
from timetrial.analysis.external.timeline import Timeline
from timetrial.analysis.gate import Obstacle
from timetrial.analysis.statistics import mean_ratio
from timetrial.commands.comparison import Comparison, Side
from timetrial.common.errors import InputError, about, require_choice
from timetrial.common.files import files_in
from timetrial.common.messages import counted, listed
from timetrial.common.pauses import PAUSED_SHARE, pauses_in

MOST_FILES = 1000  # on one side
MOST_NAMED = 3
NEARLY_ALL = 0.8  # of the others' steps. A run with fewer has ended early
COARSEST_CLOCK = 0.01  # of the time that is compared
UNCHECKED = Doubt(
    "unchecked logs",
    "a log cannot vouch for the hardware, or that the runs did the same work",
    None,
)


def compare_logs(
    places: Sequence[str], progress: str | None, tag: str | None, warmup: int, steps: int | None
) -> Comparison:
    """Every run is timed over the same steps, since the pace may change along a run."""
    if len(places) < 2:
        raise InputError("--logs: name two sides, each a file or a folder of logs.")
    files = [_files(place, wants_events=progress is None) for place in places]
    notes: list[str] = []
    if progress is None:
        sides = _event_logs(files, tag, notes)
    else:
        with about("--progress: "):
            pattern = logs.log_pattern(progress)
        sides = [[logs.read_log(path, pattern) for path in paths] for paths in files]
    sides = [_usable(*each, progress, notes) for each in zip(places, sides, strict=True)]
    longest = max(run.steps[-1] for side in sides for run in side)
    sides = _without_short_runs(sides, warmup, steps, notes)
    runs = [run for side in sides for run in side]
    first, last = _shared_steps(runs, warmup, steps, notes)
    if resumed := [str(run.path) for run in runs if run.resumes]:
        notes.append(f"resumed, and timed without the stop: {listed(resumed, MOST_NAMED)}")

    found = [_side(*each, first, last) for each in zip(_labels(places), sides, strict=True)]
    base = found[0]
    for side in found[1:]:
        side.ratio = mean_ratio([(side.speeds, base.speeds)])
        side.doubts = [*both_sides(side.doubts, base.doubts, base.label), UNCHECKED]
        side.coverage = {"timed_steps": last - first}
        if not steps and last - first < NEARLY_ALL * (longest - first):
            note = f"a side ended at step {last:,} of {longest:,}. To compare so few, set --steps"
            side.doubts.append(Doubt("ended early", note, is_own=False))
            side.obstacle = Obstacle(note)
    return Comparison(found, "steps", last - first, notes, covered=f"steps {first:,} to {last:,}")


def _files(place: str, wants_events: bool) -> list[Path]:
    """A side's files. It may be a pattern in quotes, since a shell would make each file a side."""
    named = [place] if Path(place).exists() else sorted(glob.glob(place))  # noqa: PTH207
    if not named:
        raise InputError(f"--logs: there is no file or folder {place}. Check the path.")
    every = [file for each in named for file in files_in(Path(each))]
    files = [file for file in every if event_files.is_event_file(file) == wants_events]
    if not files and wants_events:
        raise InputError(
            f"{place} has no TensorBoard event file. For text logs, add a pattern for their lines, "
            f"as in --progress {logs.EXAMPLE}."
        )
    if not files:
        raise InputError(f"{place} has no text log. For TensorBoard's files, leave out --progress.")
    if len(files) > MOST_FILES:
        raise InputError(f"{place} has over {MOST_FILES:,} files. Name only the logs, in quotes.")
    return files


def _event_logs(
    files: Sequence[list[Path]], tag: str | None, notes: list[str]
) -> list[list[Timeline]]:
    """Time all runs by one tag: unless it is named, the most frequent one that all sides have."""
    counts = list(map(event_files.count_tags, files))
    values = sum(counts, Counter[str]())
    shared = [name for name in values if all(name in side for side in counts)]
    if not shared:
        raise InputError("the sides' event files have no scalar in common. Log one at each step.")
    with about("--tag: "):
        tag = require_choice(tag, shared, "tag") if tag else max(shared, key=values.__getitem__)
    notes.append(f"the steps and times are those of the tag '{tag}'")
    return [event_files.read_runs(paths, tag) for paths in files]


def _usable(
    place: str, read: list[Timeline], progress: str | None, notes: list[str]
) -> list[Timeline]:
    """Leave out what is no run, and copies, which would make the interval too narrow."""
    runs = [log for log in read if len(log.steps) > 1]
    if not runs and progress and not any(log.steps for log in read):
        raise InputError(f"no line of {place} matches --progress. Check it against {read[0].path}.")
    if not runs:
        raise InputError(f"no file of {place} has the times of two steps.")
    if others := [str(log.path) for log in read if len(log.steps) < 2]:
        notes.append(f"left out, since they show no steps: {listed(others, MOST_NAMED)}")
    distinct = {(*log.steps, *log.seconds): log for log in reversed(runs)}
    if copies := len(runs) - len(distinct):
        notes.append(f"{counted(copies, 'file')} of {place} repeated another, and counted once")
    return list(distinct.values())


def _without_short_runs(
    sides: list[list[Timeline]], warmup: int, steps: int | None, notes: list[str]
) -> list[list[Timeline]]:
    """One run that crashed, or that starts late, must not cut all the others."""
    first = max(min(run.steps[0] for run in side) for side in sides)
    last = min(max(run.steps[-1] for run in side) for side in sides)
    if steps:
        last = min(last, first + warmup + steps)
    kept = []
    for side in sides:
        shared = {run: min(last, run.steps[-1]) - max(first, run.steps[0]) for run in side}
        most = max(0, *shared.values())
        short = [run for run in side if most and shared[run] < NEARLY_ALL * most]
        spans = [f"{run.path} ({run.steps[0]:,} to {run.steps[-1]:,})" for run in short]
        if short:
            notes.append(f"left out, since they hold too few steps: {listed(spans, MOST_NAMED)}")
        kept.append([run for run in side if run not in short])
    return kept


def _shared_steps(
    runs: Sequence[Timeline], warmup: int, steps: int | None, notes: list[str]
) -> tuple[int, int]:
    latest = max(runs, key=lambda log: log.steps[0])
    shortest = min(runs, key=lambda log: log.steps[-1])
    first = latest.steps[0] + warmup
    last = shortest.steps[-1]
    # Between two lines the pace is unknown, and the warm-up would be spread over them.
    first = max(min((step for step in log.steps if step >= first), default=first) for log in runs)
    if steps and first + steps > last:
        raise InputError(f"--steps: {shortest.path} ends at step {last:,}. Ask for fewer.")
    if last <= first:
        raise InputError(
            f"the runs share no steps: {shortest.path} ends at step {last:,}, and timing would "
            f"start at step {first:,}. Leave that file out, or lower --warmup-steps."
        )
    if not steps and len({log.steps[-1] for log in runs}) > 1:
        notes.append(f"every run is cut at step {last:,}, where {shortest.path} ends")
    if len({log.steps[0] for log in runs}) > 1:
        notes.append(f"every run is timed from step {first:,}, since {latest.path} starts late")
    return first, first + steps if steps else last


def _labels(places: Sequence[str]) -> list[str]:
    names = [Path(place).name for place in places]
    return names if len(set(names) - {""}) == len(places) else list(places)


def _side(label: str, runs: Sequence[Timeline], first: int, last: int) -> Side:
    seconds = []
    for log in runs:
        start, end = np.interp([first, last], log.steps, log.seconds)
        if end <= start:
            raise InputError(f"no time passes in {log.path}. Check the pattern's group for it.")
        seconds.append(float(end - start))
    doubts = list(_doubts(runs, first, last, min(seconds)))
    speeds = [(last - first) / each for each in seconds]
    return Side(label, speeds, fmean(seconds), doubts=doubts)


def _doubts(runs: Sequence[Timeline], first: int, last: int, seconds: float) -> Iterator[Doubt]:
    paused = 0
    for log in runs:
        inside = slice(bisect_left(log.steps, first), bisect_right(log.steps, last))
        stretches = np.diff(log.steps[inside]), np.diff(log.seconds[inside])
        is_fine = len(stretches[0]) > 1 and np.median(stretches[1]) > 0
        if is_fine and sum(pauses_in(*stretches)) > PAUSED_SHARE * seconds:
            paused += 1
    if paused:
        note = f"long pauses took over {PAUSED_SHARE:.0%} of the time in {counted(paused, 'run')}"
        yield Doubt("long pauses", note)
    if gaps := sum(run.long_gaps for run in runs):
        yield Doubt(
            "long pauses", f"{counted(gaps, 'very long gap')} taken for a stop, and left out"
        )
    in_whole_seconds = all(time % 1 == 0 for log in runs for time in log.seconds)
    if in_whole_seconds and COARSEST_CLOCK * seconds < 1:
        yield Doubt(
            "coarse clock", "the times are whole seconds, which is coarse for so short a run"
        )
    spans = [log.span for log in runs if log.is_dated]
    if any(max(a[0], b[0]) < min(a[1], b[1]) for a, b in combinations(spans, 2)):
        note = (
            "some files overlap in time. If they are parts of one run, the interval is too narrow"
        )
        yield Doubt("overlapping runs", note)
