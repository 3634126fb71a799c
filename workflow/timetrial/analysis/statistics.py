"""Ratios of geometric means, with Welch intervals on the logarithms.

A bootstrap would cover the truth only 68-80% of the time at two or three runs.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

CONFIDENCE = 0.95

Runs = Sequence[float]


class Ratio(NamedTuple):
    value: float
    low: float | None = None
    high: float | None = None


def geometric_mean(values: Runs) -> float:
    return float(np.exp(np.mean(np.log(values))))


def mean_ratio(pairs: Sequence[tuple[Runs, Runs]]) -> Ratio:
    """The geometric mean, over (runs, baseline runs) pairs, of each pair's ratio.

    For one pair this is Welch's interval. For several, the same Welch-Satterthwaite rule is applied
    to all groups: it covers run-to-run noise on these workloads, not the choice of workloads.
    """
    value = geometric_mean([geometric_mean(runs) / geometric_mean(base) for runs, base in pairs])
    groups = [np.log(group) for pair in pairs for group in pair]
    sizes = np.array([len(group) for group in groups])
    if sizes.min() < 2:
        return Ratio(value)
    variances = np.array([group.var(ddof=1) for group in groups]) / sizes / len(pairs) ** 2
    if variances.sum() == 0:
        return Ratio(value, value, value)
    freedom = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()
    factor = float(np.exp(stdtrit(freedom, (1 + CONFIDENCE) / 2) * np.sqrt(variances.sum())))
    return Ratio(value, value / factor, value * factor)
