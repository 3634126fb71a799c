"""Ratios of geometric means, with Welch intervals on the logarithms.

A bootstrap would cover the truth only 68-80% of the time at two or three runs.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

CONFIDENCE = 0.95

Runs = Sequence[float]  # oldest first
Pairs = Sequence[tuple[Runs, Runs]]
Rounds = Sequence[Sequence[Sequence[Hashable]]]  # like Pairs, with a name for each run's round


class Ratio(NamedTuple):
    value: float
    low: float | None = None
    high: float | None = None

    def scaled(self, factor: float) -> "Ratio":
        return self.mapped(lambda value: value * factor)

    def mapped(self, rising: Callable[[float], float]) -> "Ratio":
        """Apply a rising function to the value and to both ends of the interval."""
        if self.low is None or self.high is None:
            return Ratio(rising(self.value))
        return Ratio(rising(self.value), rising(self.low), rising(self.high))

    def named(self, value: str, prefix: str | None = None) -> dict[str, float | None]:
        """The value and the ends of its interval, as three columns of a table."""
        prefix = prefix or value
        return {value: self.value, f"{prefix}_low": self.low, f"{prefix}_high": self.high}


def geometric_mean(values: Runs) -> float:
    return float(np.exp(np.mean(np.log(values)))) if len(values) else math.nan


def mean_with_interval(values: Runs, pilot: int | None = None) -> Ratio:
    """A geometric mean, with Student's interval on the logarithms."""
    return mean_ratio([(values, [1] * len(values))], pilot)


def mean_ratio(
    pairs: Pairs,
    pilot: int | None = None,
    rounds: Rounds | None = None,
    confidence: float = CONFIDENCE,
) -> Ratio:
    """The geometric mean, over (runs, baseline runs) pairs, of each pair's ratio.

    For one pair this is Welch's interval. It covers run-to-run noise on these workloads, not the
    choice of workloads. Give `pilot` if that many first runs decided the number of runs.
    Without `rounds`, the nth runs of all workloads are taken for one round.
    """
    value = geometric_mean([geometric_mean(runs) / geometric_mean(base) for runs, base in pairs])
    if min(len(runs) for pair in pairs for runs in pair) < 2:
        return Ratio(value)
    return _with_interval(value, *_noise(pairs, pilot, rounds), confidence)


def best_ratio(
    points: Sequence[Runs], base_points: Sequence[Runs], pilot: int | None = None
) -> Ratio:
    """The best of one side's points over the best of the other's.

    The point that seems best may only have been lucky. So each end of the interval allows for any
    point of the other side being its best, and for the choice of ours by Bonferroni's rule.
    """
    best = max(points, key=geometric_mean)
    base = max(base_points, key=geometric_mean)
    value = geometric_mean(best) / geometric_mean(base)

    def against(runs: Runs, other: Runs, choices: int) -> Ratio:
        return mean_ratio([(runs, other)], pilot, confidence=1 - (1 - CONFIDENCE) / choices)

    if min(map(len, [*points, *base_points])) < 2:
        return Ratio(value)
    low = min(against(best, other, len(points)).low or 0 for other in base_points)
    high = max(against(runs, base, len(base_points)).high or 0 for runs in points)
    return Ratio(value, low, high)


def verdict(ratio: Ratio, margin: float) -> str:
    """What the interval shows. A difference that surely lies within the margin is `equivalent`."""
    if ratio.low is None or ratio.high is None:
        return "inconclusive"
    if 1 / (1 + margin) <= ratio.low and ratio.high <= 1 + margin:
        return "equivalent"
    if ratio.low > 1:
        return "faster"
    return "slower" if ratio.high < 1 else "inconclusive"


def repeats_to_settle(pairs: Pairs, margin: float, rounds: Rounds | None = None) -> int | None:
    """The runs on each side that would give a verdict, whatever the true ratio is.

    An interval that reaches only half the margin either way cannot hold both 1 and the margin's
    edge. Student's t is that of today's runs, since their spread is itself uncertain.
    """
    sizes = [len(runs) for pair in pairs for runs in pair]
    if min(sizes) < 2:
        return None
    variances, counts = _noise(pairs, None, rounds)
    errors = _t_quantile(counts.sum() - len(counts), (1 + CONFIDENCE) / 2) / (
        math.log1p(margin) / 2
    )
    return max(max(sizes) + 1, math.ceil((variances * counts).sum() * errors**2))


def score_ratio(slower: Runs, faster: Runs) -> Ratio:
    """The ratio of two scores by MLPerf's rule, with Yuen's interval for trimmed means."""
    scores = []
    variances = []
    sizes = []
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


def _noise(pairs: Pairs, pilot: int | None, rounds: Rounds | None) -> tuple[np.ndarray, np.ndarray]:
    """The variances that add up to that of the mean logarithm, and the runs behind each.

    An average's noise is taken over the rounds, which shows drift. A few rounds may agree by luck,
    so it is never taken to be less than its parts give if they are independent.
    """
    together = _noise_of_rounds(pairs, pilot, rounds)
    if len(pairs) == 1:
        return together
    variances, counts = np.hstack([_noise_of_rounds([pair], pilot, None) for pair in pairs])
    apart = variances / len(pairs) ** 2, counts
    return max(together, apart, key=lambda noise: _half_width(*noise) if noise[0].any() else 0)


def _noise_of_rounds(
    pairs: Pairs, pilot: int | None, rounds: Rounds | None
) -> tuple[np.ndarray, np.ndarray]:
    """For each side, the variance of its mean logarithm, and the number of rounds behind that."""
    names = rounds or [[range(len(runs)) for runs in pair] for pair in pairs]
    sides = [
        _by_rounds([np.log(pair[side]) for pair in pairs], [each[side] for each in names], pilot)
        for side in (0, 1)
    ]
    variances, counts = np.transpose(sides)
    return variances, counts


def _by_rounds(
    workloads: Sequence[np.ndarray], rounds: Sequence[Sequence[Hashable]], pilot: int | None
) -> tuple[float, float]:
    """Add up the deviations within each round first, since a machine's drift moves them together.

    With equal numbers of runs, this is the spread of the rounds' means over all workloads.
    """
    place = {name: place for place, name in enumerate(dict.fromkeys(chain(*rounds)))}
    deviations, weights = np.zeros((2, len(place)))
    for logs, names in zip(workloads, rounds, strict=True):
        runs = len(logs)
        spread = logs.std(ddof=1)
        places = [place[name] for name in names]
        if spread:
            # As in Stein's rule, a pilot that asked for more runs is not explained away by them.
            widening = max(1, logs[:pilot].std(ddof=1) / spread)
            deviations[places] += (logs - logs.mean()) * widening / math.sqrt(runs * (runs - 1))
        weights[places] += (spread or 1e-12) / runs
    count = (weights**2).sum() ** 2 / (weights**4).sum()  # fewer, if some rounds have few runs
    return (deviations**2).sum() / len(workloads) ** 2, min(max(count, 2), pilot or math.inf)


def _with_interval(
    value: float, variances: np.ndarray, sizes: np.ndarray, confidence: float = CONFIDENCE
) -> Ratio:
    factor = float(np.exp(_half_width(variances, sizes, confidence))) if variances.any() else 1
    return Ratio(value, value / factor, value * factor)


def _half_width(variances: np.ndarray, sizes: np.ndarray, confidence: float = CONFIDENCE) -> float:
    return _t_quantile(_freedom(variances, sizes), (1 + confidence) / 2) * np.sqrt(variances.sum())


def _freedom(variances: np.ndarray, sizes: np.ndarray) -> float:
    return variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()


def _t_quantile(freedom: float, share: float) -> float:
    from scipy.special import stdtrit  # slow to import, and a single run does without it

    return stdtrit(freedom, share)
