"""The stretches of a run that took far longer than its usual steps."""

import numpy as np
from numpy.typing import ArrayLike

PAUSE_FACTOR = 5  # times a usual step
SHORTEST_PAUSE = 0.1  # seconds
PAUSED_SHARE = 0.05  # of the training time; more is a doubt
SLOW_START_FACTOR = 1.25  # times the slowest equally long part of the rest
SLOW_START_SHARE = 0.04  # of the training time
SHORTEST_SLOW_START = 0.1  # extra seconds
FEWEST_LATER_STRETCHES = 6


def extra_seconds(steps: ArrayLike, seconds: ArrayLike) -> np.ndarray:
    """For each stretch, given its steps and its seconds: those of its pause, or 0."""
    busy = np.asarray(seconds)
    usual = np.median(busy / steps) * np.asarray(steps)
    extra = busy - usual
    return np.where((busy > PAUSE_FACTOR * usual) & (extra > SHORTEST_PAUSE), extra, 0)


def pauses_in(steps: ArrayLike, seconds: ArrayLike) -> list[float]:
    return [extra for extra in extra_seconds(steps, seconds).tolist() if extra]


def slow_start(steps: ArrayLike, seconds: ArrayLike) -> int:
    """How many of the first stretches were slower than any later ones. Mostly 0."""
    counts = np.asarray(steps)
    busy = np.asarray(seconds)
    pace = busy / counts
    longest = min(2 * len(pace) // 3, len(pace) - FEWEST_LATER_STRETCHES)
    if longest < 1:
        return 0
    later = pace[longest:].mean()
    length = int(np.argmax(np.cumsum(pace[:longest] - SLOW_START_FACTOR * later))) + 1
    rest = pace[length:]
    width = min(length, len(rest))
    sums = np.cumsum([0, *rest])
    slowest_part = (sums[width:] - sums[:-width]).max() / width
    # By the median, since a pause among the first steps is no slow start.
    first = np.median(pace[:length])
    is_slow = min(pace[0], first) > SLOW_START_FACTOR * slowest_part
    extra = (first - rest.mean()) * counts[:length].sum()
    return (
        length if is_slow and extra > max(SHORTEST_SLOW_START, SLOW_START_SHARE * busy.sum()) else 0
    )
