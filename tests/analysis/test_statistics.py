"""Intervals on simulated runs whose true ratio is known."""

import numpy as np
import pytest
from scipy import stats

from timetrial.analysis.scoring import MISSED, score
from timetrial.analysis.statistics import Ratio, mean_ratio, repeats_to_settle, score_ratio, verdict
from timetrial.planning.repeats import runs_for_margin
from timetrial.study.settings import PILOT_RUNS

TRIALS = 3000
NOISES = {  # of the logarithm, on each side
    "equal": lambda random, n: (random.normal(0, 0.06, n), random.normal(0, 0.06, n)),
    "unequal": lambda random, n: (random.normal(0, 0.02, n), random.normal(0, 0.08, n)),
    "slow tail": lambda random, n: (-random.gamma(2, 0.04, n), -random.gamma(2, 0.04, n)),
    "bursts": lambda random, n: (0.04 * random.standard_t(4, n), 0.04 * random.standard_t(4, n)),
}


def random_pairs(seed):
    random = np.random.RandomState(seed)
    return [
        tuple(
            random.lognormal(random.randn(), 0.2 * random.rand(), random.randint(2, 7))
            for _ in "ab"
        )
        for _ in range(random.randint(1, 4))
    ]


@pytest.mark.parametrize("sizes", [(2, 2), (3, 3), (3, 7)])
def test_the_interval_is_welchs_on_the_logarithms(sizes):
    random = np.random.RandomState(0)
    runs, base = random.lognormal(1, 0.1, sizes[0]), random.lognormal(0, 0.3, sizes[1])
    expected = stats.ttest_ind(np.log(runs), np.log(base), equal_var=False).confidence_interval()
    ratio = mean_ratio([(runs, base)])
    assert ratio == pytest.approx((stats.gmean(runs) / stats.gmean(base), *np.exp(expected)))


def test_the_interval_over_several_workloads_covers_the_truth():
    random, covered = np.random.RandomState(0), 0
    for _ in range(2000):
        pairs = [(r * random.lognormal(0, 0.05, 3), random.lognormal(0, 0.1, 3)) for r in (1, 2, 4)]
        ratio = mean_ratio(pairs)
        covered += ratio.low <= 2 <= ratio.high
    assert 0.95 <= covered / 2000 <= 0.99  # it is the wider of two intervals


def test_one_run_gives_no_interval_and_equal_runs_a_point():
    assert mean_ratio([([4], [1, 4])]) == (pytest.approx(2), None, None)
    assert mean_ratio([([4, 4], [2, 2])]) == pytest.approx((2, 2, 2))


@pytest.mark.parametrize("repeats", [3, 5])
@pytest.mark.parametrize("noise", NOISES)
def test_the_interval_covers_the_truth(noise, repeats):
    random, covered = np.random.RandomState(repeats), 0
    for _ in range(TRIALS):
        truth, (mine, theirs) = random.uniform(0.3, 5), NOISES[noise](random, repeats)
        ratio = mean_ratio([(truth * np.exp(mine), np.exp(theirs))])
        covered += ratio.low <= truth <= ratio.high
    print(f"covered: {covered / TRIALS:.3f}")
    assert 0.93 <= covered / TRIALS <= 0.98


@pytest.mark.parametrize("runs", [5, 10])
def test_the_interval_of_two_scores_covers_the_truth(runs):
    random, covered = np.random.RandomState(runs), 0
    for _ in range(TRIALS):
        ratio = score_ratio(2 * random.lognormal(0, 0.15, runs), random.lognormal(0, 0.15, runs))
        covered += ratio.low <= 2 <= ratio.high
    print(f"covered: {covered / TRIALS:.3f}")
    assert 0.93 <= covered / TRIALS <= 0.98


@pytest.mark.parametrize("seed", range(25))
def test_ratios_obey_their_symmetries(seed):
    pairs = random_pairs(seed)
    ratio = mean_ratio(pairs)
    assert ratio.low < ratio.value < ratio.high
    assert mean_ratio([(b, a) for a, b in pairs]) == pytest.approx(
        (1 / ratio.value, 1 / ratio.high, 1 / ratio.low)
    )
    assert mean_ratio([(3 * a, b) for a, b in pairs]) == pytest.approx(ratio.scaled(3))
    assert mean_ratio([(60 * a, 60 * b) for a, b in pairs[::-1]]) == pytest.approx(ratio)
    doubled = mean_ratio([(np.repeat(a, 2), np.repeat(b, 2)) for a, b in pairs])
    assert ratio.low < doubled.low < doubled.high < ratio.high
    assert repeats_to_settle(pairs, 0.05) > max(len(runs) for pair in pairs for runs in pair)


def test_the_interval_of_an_average_is_welchs_on_the_means_of_its_rounds():
    runs, base = np.random.RandomState(0).normal(0, 0.1, (2, 6, 4))
    expected = stats.ttest_ind(runs.mean(axis=0), base.mean(axis=0), equal_var=False)
    ratio = mean_ratio(list(zip(np.exp(runs), np.exp(base), strict=True)))
    assert ratio[1:] == pytest.approx(np.exp(expected.confidence_interval()))


def rounds_of_a_study(random, workloads, noise, shift, drift):
    """Twelve rounds of two equal targets, in shuffled order.

    All runs drift together by `drift` a round, and each machine's share a shift in each round.
    """
    spreads = noise * np.linspace(0.5, 1.5, workloads + 2)[1:-1, None]
    is_second = random.rand(workloads, 12) < 0.5
    times = np.arange(12) + np.array([is_second, ~is_second]) / (2 * workloads)
    logs = spreads * random.randn(2, workloads, 12) + shift * random.randn(2, 1, 12)
    return np.exp(logs + drift * random.randn() * times)


@pytest.mark.parametrize("repeats", [3, 5, "auto"])
@pytest.mark.parametrize(
    ("workloads", "noise", "shift", "drift"),
    [(1, 0.02, 0, 0.002), (1, 0.05, 0.01, 0.003), (14, 0.02, 0.01, 0.001), (6, 0.04, 0.02, 0.003)],
)
def test_intervals_cover_the_truth_under_drift_and_shared_shifts(
    repeats, workloads, noise, shift, drift
):
    random, pilot, covered, trials = np.random.RandomState(0), None, 0, 1500
    if repeats == "auto":
        pilot = PILOT_RUNS
    for _ in range(trials):
        sides = [
            [runs[: runs_for_margin(runs[:pilot], 0.05) if pilot else repeats] for runs in side]
            for side in rounds_of_a_study(random, workloads, noise, shift, drift)
        ]
        ratio = mean_ratio(list(zip(*sides, strict=True)), pilot)
        covered += ratio.low <= 1 <= ratio.high
    print(f"covered: {covered / trials:.3f}")
    assert 0.93 <= covered / trials <= 0.98


def test_the_second_stage_reaches_about_the_margin():
    random, reaches = np.random.RandomState(0), []
    for _ in range(500):
        sides = random.lognormal(0, 0.05, (2, 100))
        pair = [runs[: runs_for_margin(runs[:PILOT_RUNS], 0.05)] for runs in sides]
        reaches.append(mean_ratio([pair], PILOT_RUNS).high / mean_ratio([pair]).value - 1)
    assert 0.045 < np.median(reaches) < 0.06


@pytest.mark.parametrize("noise", [0.02, 0.06])
@pytest.mark.parametrize("gap", [0, 0.025, 0.05])
def test_the_repeats_asked_for_after_three_runs_settle_it_at_least_four_times_in_five(gap, noise):
    random, settled = np.random.RandomState(0), []
    while len(settled) < 400:
        first = random.lognormal(gap, noise, 3), random.lognormal(0, noise, 3)
        if verdict(mean_ratio([first]), 0.05) == "inconclusive":
            more = repeats_to_settle([first], 0.05) - 3
            pair = [
                [*a, *random.lognormal(m, noise, more)]
                for a, m in zip(first, (gap, 0), strict=True)
            ]
            settled.append(verdict(mean_ratio([pair]), 0.05) != "inconclusive")
    print(f"settled: {np.mean(settled):.3f}")
    assert np.mean(settled) >= 0.8


@pytest.mark.parametrize(
    ("ratio", "expected"),
    [
        (Ratio(1.2, 1.01, 1.4), "faster"),
        (Ratio(0.9, 0.86, 0.97), "slower"),
        (Ratio(1, 0.96, 1.04), "equivalent"),
        (Ratio(1.02, 1.01, 1.03), "equivalent"),
        (Ratio(1.02, 0.99, 1.06), "inconclusive"),
        (Ratio(3, 0.3, 30), "inconclusive"),
        (Ratio(3), "inconclusive"),
    ],
)
def test_a_verdict_follows_from_the_interval(ratio, expected):
    assert verdict(ratio, 0.05) == expected


@pytest.mark.parametrize("seed", range(25))
def test_a_score_is_a_trimmed_mean_in_which_one_miss_is_the_slowest_run(seed):
    random = np.random.RandomState(seed)
    times = random.lognormal(3, 0.3, random.randint(5, 12))
    expected = (times.sum() - times.min() - times.max()) / (len(times) - 2)
    other = random.lognormal(3, 0.3, 5)
    interval = score_ratio(times, other)
    times[times.argmax()] = MISSED
    assert score(times, 5).mean(times) == pytest.approx(expected)
    assert score_ratio(times, other) == pytest.approx(interval)
    times[times.argmin()] = MISSED
    assert score(times, 5).mean(times) is None
