"""Which samples each rank sees."""

from itertools import islice

import numpy as np
import pytest

from feeding import training_for
from timetrial.measure.input.order import evaluation_plans, training_plans


@pytest.mark.parametrize("ranks", [2, 4])
def test_the_global_batches_do_not_depend_on_the_ranks(ranks):
    training = training_for(batch_size=8)
    shares = [islice(training_plans(training, 21, rank, ranks), 7) for rank in range(ranks)]
    for whole, *parts in zip(islice(training_plans(training, 21, 0, 1), 7), *shares, strict=True):
        assert np.array_equal(whole.indices, np.concatenate([part.indices for part in parts]))
        assert np.array_equal(whole.draws, np.concatenate([part.draws for part in parts]))
        assert whole.checksum == sum(part.checksum for part in parts)


def test_an_epoch_shows_no_sample_twice_and_the_next_is_reshuffled():
    orders = islice(training_plans(training_for(batch_size=8), 21, 0, 1), 4)
    first, second = np.concatenate([order.indices for order in orders]).reshape(2, 16)
    assert len(set(first)) == len(set(second)) == 16
    assert not np.array_equal(first, second)


@pytest.mark.parametrize(("samples", "ranks"), [(21, 2), (1, 4), (33, 4)])
def test_evaluation_covers_each_sample_once(samples, ranks):
    orders = [o for rank in range(ranks) for o in evaluation_plans(samples, 2, rank, ranks)]
    assert sorted(index for order in orders for index in order.indices) == list(range(samples))


@pytest.mark.parametrize("first_step", [1, 2, 5])
def test_orders_go_on_at_the_same_sample(first_step):
    training = training_for(batch_size=8)
    unbroken = islice(training_plans(training, 21, 1, 2), first_step, first_step + 4)
    resumed = islice(training_plans(training, 21, 1, 2, first_step), 4)
    assert [order.draws.tolist() for order in resumed] == [o.draws.tolist() for o in unbroken]
