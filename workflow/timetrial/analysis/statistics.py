"""Ratios of geometric means, with Welch intervals on the logarithms.

A bootstrap would cover the truth only 68-80% of the time at two or three runs.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

CONFIDENCE = 0.95
POWER = 0.8
SMALLEST_DIFFERENCE = 1.02  # or two equal machines would need endless repeats

Runs = Sequence[float]


class Ratio(NamedTuple):
    value: float
    low: float | None = None
    high: float | None = None

    def scaled(self, factor: float) -> "Ratio":
        low, high = (end and end * factor for end in (self.low, self.high))
        return Ratio(self.value * factor, low, high)

    def named(self, value: str, prefix: str | None = None) -> dict[str, float | None]:
        """The value and the ends of its interval, as three columns of a table."""
        prefix = prefix or value
        return {value: self.value, f"{prefix}_low": self.low, f"{prefix}_high": self.high}


def geometric_mean(values: Runs) -> float:
    return float(np.exp(np.mean(np.log(values))))


def mean_ratio(pairs: Sequence[tuple[Runs, Runs]]) -> Ratio:
    """The geometric mean, over (runs, baseline runs) pairs, of each pair's ratio.

    For one pair this is Welch's interval. For several, the same Welch-Satterthwaite rule is applied
    to all groups: it covers run-to-run noise on these workloads, not the choice of workloads.
    """
    value = geometric_mean([geometric_mean(runs) / geometric_mean(base) for runs, base in pairs])
    sizes = np.array([len(runs) for pair in pairs for runs in pair])
    if sizes.min() < 2:
        return Ratio(value)
    return _with_interval(value, _log_variances(pairs) / sizes, sizes)


def repeats_to_settle(pairs: Sequence[tuple[Runs, Runs]]) -> int | None:
    """If the interval includes 1, the runs on each side that would show the difference.

    That is with 80% power, if the difference and the noise are as large as they seem.
    """
    ratio = mean_ratio(pairs)
    if ratio.low is None or ratio.high is None or not ratio.low <= 1 <= ratio.high:
        return None
    difference = max(abs(math.log(ratio.value)), math.log(SMALLEST_DIFFERENCE))
    variances = _log_variances(pairs)

    def is_enough(repeats: int) -> bool:
        if not variances.any():
            return True
        freedom = _freedom(variances / repeats, np.full(len(variances), repeats))
        errors = stdtrit(freedom, (1 + CONFIDENCE) / 2) + stdtrit(freedom, POWER)
        return errors * math.sqrt(variances.sum() / repeats) <= difference

    return bisect_left(range(10**9), True, lo=2, key=is_enough)


def score_ratio(slower: Runs, faster: Runs) -> Ratio:
    """The ratio of two scores by MLPerf's rule, with Yuen's interval for trimmed means."""
    scores, variances, sizes = [], [], []
    for times in (np.sort(slower), np.sort(faster)):
        kept = times[1:-1]
        squares = times.clip(kept[0], kept[-1]).var() * len(times)
        scores.append(kept.mean())
        variances.append(squares / (len(kept) * (len(kept) - 1)) / kept.mean() ** 2)
        sizes.append(len(kept))
    return _with_interval(float(scores[0] / scores[1]), np.array(variances), np.array(sizes))


def means_differ(one: Runs, other: Runs) -> bool:
    """Whether the means differ by Welch's test. Each side needs two different values."""
    sizes = np.array([len(one), len(other)])
    variances = np.array([np.var(one, ddof=1), np.var(other, ddof=1)]) / sizes
    return bool(abs(np.mean(one) - np.mean(other)) > _half_width(variances, sizes))


def _log_variances(pairs: Sequence[tuple[Runs, Runs]]) -> np.ndarray:
    return np.array([np.log(runs).var(ddof=1) for pair in pairs for runs in pair]) / len(pairs) ** 2


def _with_interval(value: float, variances: np.ndarray, sizes: np.ndarray) -> Ratio:
    factor = float(np.exp(_half_width(variances, sizes))) if variances.any() else 1
    return Ratio(value, value / factor, value * factor)


def _half_width(variances: np.ndarray, sizes: np.ndarray) -> float:
    return stdtrit(_freedom(variances, sizes), (1 + CONFIDENCE) / 2) * np.sqrt(variances.sum())


def _freedom(variances: np.ndarray, sizes: np.ndarray) -> float:
    return variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()
