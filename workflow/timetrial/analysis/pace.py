"""Whether the pace of training stayed the same while it was timed."""

from collections.abc import Iterator, Sequence

import numpy as np

from timetrial.analysis.doubts import Doubt
from timetrial.common.messages import counted
from timetrial.common.pauses import slow_start
from timetrial.records.format import Record

PARTS = 4
FEWEST_POINTS = 2 * PARTS
FEWEST_SECONDS = 1
LARGE_CHANGE = 1.25
FEWEST_TREND_POINTS = 5
TREND_CHANCE = 0.01
SMALLEST_TREND = 0.03


def pace_doubts(runs: Sequence[Record]) -> Iterator[Doubt]:
    """A forecast multiplies its pace, so a far smaller change is a doubt there."""
    changes = {run.run_id: change for run in runs if (change := _change_of_pace(run))}
    if changes:
        earlier, later = np.median(list(changes.values()), axis=0)
        way = "fell" if later < earlier else "rose"
        note = f"the pace {way} from {_rounded(earlier)} to {_rounded(later)} samples/s"
        where = f"within the timed steps in {counted(len(changes), 'run')}"
        yield Doubt("trend", f"{note} {where}", runs=tuple(changes))
    if runs[0].purpose.forecast:
        yield from _trend(runs)


def has_a_slow_start(run: Record) -> str | None:
    """A script that ran to its end was timed whole, so its start is the job's."""
    if run.script and not run.script.was_stopped:
        return None
    steps = np.diff([0, *run.losses.curve_steps])
    seconds = np.diff([0, *run.losses.curve_seconds])
    if (run.clocks.train or 0) >= FEWEST_SECONDS and slow_start(steps, seconds):
        return "the first timed steps were far slower than the later ones"
    return None


def _seconds_per_step(run: Record) -> np.ndarray:
    """In each stretch between two points of the run's curve."""
    return np.diff([0, *run.losses.curve_seconds]) / np.diff([0, *run.losses.curve_steps])


def _change_of_pace(run: Record) -> tuple[float, float] | None:
    """The earlier and the later samples a second, if one quarter of the run is unlike another.

    Medians and quartiles decide, so that a few slow steps change nothing.
    """
    seconds = _seconds_per_step(run)
    is_long = len(seconds) >= FEWEST_POINTS and (run.clocks.train or 0) >= FEWEST_SECONDS
    if not (is_long and run.samples and seconds.min() > 0):
        return None
    parts = np.array_split(seconds, PARTS)
    medians = [np.median(part) for part in parts]
    fast = int(np.argmin(medians))
    slow = int(np.argmax(medians))
    are_apart = np.percentile(parts[fast], 75) * LARGE_CHANGE < np.percentile(parts[slow], 25)
    if not are_apart:
        return None
    batch = run.samples / run.losses.curve_steps[-1]
    highest = batch / parts[fast].min()
    lowest = batch / np.percentile(parts[slow], 90)
    return (highest, lowest) if fast < slow else (lowest, highest)


def _rounded(rate: float) -> str:
    return f"{float(f'{rate:.2g}'):,.10g}"


def _trend(runs: Sequence[Record]) -> Iterator[Doubt]:
    """Test whether a forecast's pace was steady. A test by ranks ignores a few slow steps."""
    from scipy.stats import kendalltau, theilslopes  # slow to import

    progress = list[float]()
    pace = list[float]()
    for run in runs:
        steps = np.array(run.losses.curve_steps)
        seconds = _seconds_per_step(run)
        if len(seconds) and seconds.min() > 0:
            progress += list(steps / steps[-1])
            pace += list(np.log(seconds / np.median(seconds)))
    if len(set(progress)) < FEWEST_TREND_POINTS:
        yield Doubt("unchecked trend", "too few steps were timed to test for a trend")
    elif kendalltau(progress, pace).pvalue < TREND_CHANCE:
        change = np.expm1(theilslopes(pace, progress).slope)
        if abs(change) > SMALLEST_TREND:
            way, error = ("longer", "short") if change > 0 else ("shorter", "long")
            found = f"steps grew {abs(change):.0%} {way} while they were timed"
            yield Doubt("trend", f"{found}, so the projected time may be too {error}")
