"""Intervals on simulated runs whose true ratio is known."""

import numpy as np
import pytest
from scipy import stats

from timetrial.analysis.scoring import MISSED, score
from timetrial.analysis.statistics import mean_ratio, repeats_to_settle, score_ratio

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
    assert 0.93 <= covered / 2000 <= 0.98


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
    assert mean_ratio([(60 * a[::-1], 60 * b) for a, b in pairs[::-1]]) == pytest.approx(ratio)
    doubled = mean_ratio([(np.tile(a, 2), np.tile(b, 2)) for a, b in pairs])
    assert ratio.low < doubled.low < doubled.high < ratio.high
    assert (repeats_to_settle(pairs) is None) == (not ratio.low <= 1 <= ratio.high)


@pytest.mark.parametrize("gap", [0.03, 0.08])
def test_the_repeats_asked_for_settle_it_four_times_in_five(gap):
    spread, random = np.array([-0.06, 0, 0.06]), np.random.RandomState(0)
    needed = repeats_to_settle([(np.exp(gap + spread), np.exp(spread))])
    trials = (
        [(random.lognormal(gap, 0.06, needed), random.lognormal(0, 0.06, needed))]
        for _ in range(1000)
    )
    assert 0.76 <= np.mean([mean_ratio(pairs).low > 1 for pairs in trials]) <= 0.87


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
