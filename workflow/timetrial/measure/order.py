"""Which samples each rank sees in each step. The global batches never depend on the hardware."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch

from timetrial.study.workload import Workload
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

    def in_parts(self, size: int) -> Iterator["Order"]:
        for start in range(0, len(self.indices), size):
            part = slice(start, start + size)
            draws = None if self.draws is None else self.draws[part]
            yield Order(self.indices[part], draws, self.first_place + start)


class Batch(NamedTuple):
    """An order, filled."""

    content: dict[str, Any]
    indices: list[int]
    checksum: int

    def tensors(self) -> Iterator[torch.Tensor]:
        return filter(torch.is_tensor, self.content.values())

    def changed(self, change: Callable[[torch.Tensor], torch.Tensor]) -> "Batch":
        content = {k: change(v) if torch.is_tensor(v) else v for k, v in self.content.items()}
        return self._replace(content=content)


def training_orders(
    workload: Workload, samples: int, rank: int, ranks: int, first_step: int = 0
) -> Iterator[Order]:
    """Endless. Each epoch is shuffled anew, and its last, partial batch is left out."""
    batch, share = workload.batch_size, workload.batch_size // ranks
    first_epoch, skipped = divmod(first_step, samples // batch)
    for epoch in count(first_epoch):
        shuffled, draws = _epoch(workload.seed, epoch, samples)
        for start in range(skipped * batch + rank * share, samples - samples % batch, batch):
            mine = slice(start, start + share)
            yield Order(shuffled[mine], draws[mine], rank * share)
        skipped = 0


@lru_cache(maxsize=1)  # or each pause, and each try of a probe, would shuffle again on its clock
def _epoch(seed: int, epoch: int, samples: int) -> tuple[np.ndarray, np.ndarray]:
    # Unlike NumPy's newer generators, RandomState gives the same numbers in every version.
    random = np.random.RandomState([seed, epoch])
    return random.permutation(samples), random.rand(samples, DRAWS_PER_SAMPLE)


def evaluation_orders(samples: int, size: int, rank: int, ranks: int) -> Iterator[Order]:
    """Every sample once, with no padding, so ranks may get different numbers of batches."""
    return Order(np.arange(rank, samples, ranks)).in_parts(size)
