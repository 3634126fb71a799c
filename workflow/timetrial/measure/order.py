"""Which samples each rank sees in each step. The global batches never depend on the hardware."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from timetrial.study.settings import Workload
from timetrial.tasks.parts.views import DRAWS_PER_SAMPLE


class Order(NamedTuple):
    """One rank's share of one batch."""

    indices: np.ndarray
    draws: np.ndarray | None = None  # random numbers for augmentation; None in evaluation
    first_place: int = 0  # where this share starts in the global batch

    @property
    def checksum(self) -> int:
        """The ranks' checksums add up to the same number however the batch is divided."""
        places = range(self.first_place + 1, self.first_place + 1 + len(self.indices))
        return sum(p * (index + 1) for p, index in zip(places, self.indices.tolist(), strict=True))


def training_orders(
    workload: Workload, samples: int, rank: int, ranks: int, first_step: int = 0
) -> Iterator[Order]:
    """Endless. Each epoch is shuffled anew, and its last, partial batch is left out."""
    batch, share = workload.batch_size, workload.batch_size // ranks
    first_epoch, skipped = divmod(first_step, samples // batch)
    for epoch in count(first_epoch):
        # Unlike NumPy's newer generators, RandomState gives the same numbers in every version.
        random = np.random.RandomState([workload.seed, epoch])
        shuffled, draws = random.permutation(samples), random.rand(samples, DRAWS_PER_SAMPLE)
        for start in range(skipped * batch + rank * share, samples - samples % batch, batch):
            mine = slice(start, start + share)
            yield Order(shuffled[mine], draws[mine], rank * share)
        skipped = 0


def evaluation_orders(workload: Workload, samples: int, rank: int, ranks: int) -> Iterator[Order]:
    """Every sample once, with no padding, so ranks may get different numbers of batches."""
    mine, share = np.arange(rank, samples, ranks), workload.batch_size // ranks
    return (Order(mine[start : start + share]) for start in range(0, len(mine), share))
