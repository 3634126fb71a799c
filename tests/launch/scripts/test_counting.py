"""Steps and samples from made-up output and batches, against values worked out by hand."""

import io

import pytest

from timetrial.launch.scripts.counting import count_samples, samples_by_step
from timetrial.launch.scripts.events import Batch, Step
from timetrial.launch.scripts.output import Output
from timetrial.launch.scripts.progress import ProgressClock
from timetrial.launch.scripts.timing import Timing


@pytest.mark.parametrize(
    ("arrivals", "steps", "seconds"),
    [
        pytest.param([1, 2, 3, 4, 5], 3, 3, id="each step"),
        pytest.param([0, 10, 20, 30], 20, 2, id="every tenth step"),
        pytest.param([1, 2, 3, 1, 2, 3], 4, 4, id="epochs, with each step"),
        pytest.param([10, 20, 10, 20], 20, 2, id="epochs, with unseen steps between"),
        pytest.param([2, 2, 3, 3, 5, 4, 6], 4, 6, id="two processes print"),
        pytest.param([(1, 2, 3), (4, 5, 6), (7, 8, 9)], 6, 2, id="lines come in bursts"),
        pytest.param(["1,000", "2,000"], 1000, 1, id="thousands"),
    ],
)
def test_progress_counts_only_steps_whose_time_is_known(arrivals, steps, seconds):
    clock = ProgressClock(r"step ([\d,]+)", warmup_steps=2, steps=None)
    for now, numbers in enumerate(arrivals):
        numbers = numbers if isinstance(numbers, tuple) else [numbers]
        clock.read([*(f"step {number}" for number in numbers), "other"], now)
    assert (sum(clock.timing.steps), sum(clock.timing.seconds)) == (steps, seconds)


def test_a_progress_bar_is_timed_when_it_is_drawn_and_not_when_it_is_replaced():
    clock = ProgressClock(r"(\d+)/99", warmup_steps=0, steps=None)
    output = Output(io.StringIO(), clock.read)
    for now, text in [
        (1, "\r\x1b[1m1/99"),
        (3, "\b\b\r\x1b[1m1"),
        (4, "2\x1b[0m/99"),
        (50, "\r\n"),
    ]:
        output._pass_on(text, now)
    assert (clock.timing.steps, clock.timing.seconds) == ([11], [3])


@pytest.mark.parametrize(
    ("sizes", "counts", "samples"),
    [
        pytest.param([8, 8, 3, 8], [1, 1, 1, 1], [8, 8, 3, 8], id="plain"),
        pytest.param([8, 8, 3, 8, 8, 3], [2, 1, 0, 2, 1], [8, 8, 3, 8, 8], id="one ahead"),
        pytest.param(
            [8] * 6 + [3] + [8] * 3, [3, 2, 2, 0, 3], [16, 16, 16, 3, 16], id="and summed"
        ),
        pytest.param([8] * 7, [1, 1, 1, 2, 2], [8, 8, 8, 16, 16], id="a growing batch"),
        pytest.param([8, 8], [1, 0, 1, 0], [8, 0, 8, 0], id="two steps on each batch"),
    ],
)
def test_each_batch_belongs_to_the_step_that_trained_on_it(sizes, counts, samples):
    assert samples_by_step(sizes, counts) == samples


def test_a_loader_that_only_evaluates_gives_no_samples():
    steps = [Step([Batch(1, 8, 0)] * count) for count in [0, 0, 0, 0, 5] * 2]
    assert count_samples(steps, {}, 2) is None


def test_a_pause_is_what_a_step_takes_beyond_the_usual_and_beyond_its_input():
    timing = Timing(0, 0, 0, 0, True, [1] * 5, [1, 1, 11, 1, 21], waits=[0, 0, 0, 0, 20])
    assert timing.phases() == {"input": 20, "pauses": 10}
