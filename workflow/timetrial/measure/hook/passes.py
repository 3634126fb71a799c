"""One pass of a DataLoader over its data, and how a long one is thinned."""

from __future__ import annotations

import math
import random
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

MOST_SAMPLES = 20_000_000  # listing a longer epoch's batches would take too long
USUAL_BATCH = 32  # for a loader whose sampler makes the batches
GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


class Pass:
    """Its times are those of `perf_counter`."""

    def __init__(self, length: int | None, thinned: int | None, started: float) -> None:
        self.length = length  # in batches, if the loader has one
        self.thinned = thinned  # the length that the script was told instead
        self.sizes: deque[int] = deque()  # of the batches that were ordered and have not arrived
        self.ordered = 0
        self.delivered = 0
        self.steps = 0  # that have taken a batch of it
        self.first_step = 0
        self.last_step = 0
        self.is_exhausted = False
        self.picks: Iterator[Any] | None = None  # the batches to give, in place of the sampler's
        self.first_pick = 0
        self.picks_started = math.inf
        self.paced_from = 0, started  # a count of delivered batches, and its time
        self.last_delivery = started

    @property
    def is_complete(self) -> bool:
        """A script may stop at the length that it was told, and never ask for more."""
        has_all = self.delivered == (self.thinned or self.length)
        return has_all or (self.is_exhausted and self.delivered == self.ordered)

    @property
    def is_shortened(self) -> bool:
        return bool(self.thinned and self.length and self.thinned < self.length)

    def note_delivery(self, now: float) -> None:
        self.delivered += 1
        self.last_delivery = now
        if self.delivered == self.first_pick + 1 or self.delivered == 1:
            self.paced_from = self.delivered, now

    def thin(self, sampler: Iterator[Any], count: int, seed: int, now: float) -> None:
        """Give only this many more batches, spread over the rest of the pass."""
        assert self.length
        self.picks = spread(sampler, self.length - self.ordered, count, seed)
        self.first_pick = self.ordered
        self.picks_started = now

    def skipped_seconds(self) -> float:
        """What the batches that it left out would have taken, at the pace of the others."""
        is_short = self.picks is not None or self.delivered == self.thinned
        if not (self.length and is_short):
            return 0
        return max(0, self.length - self.delivered) * self.pace()

    def pace(self) -> float:
        """The seconds from one batch to the next, or 0 before there were two."""
        count, then = self.paced_from
        if self.delivered <= count:
            return 0
        return (self.last_delivery - then) / (self.delivered - count)

    def whole_seconds(self) -> float:
        return (self.length or 0) * self.pace()

    def length_in_steps(self) -> int | None:
        if not (self.length and self.delivered):
            return None
        batches_per_step = self.delivered / (self.last_step - self.first_step + 1)
        if batches_per_step < 1:
            return self.length * round(1 / batches_per_step)
        return math.ceil(self.length / round(batches_per_step))


def spread(batches: Iterator[Any], length: int, count: int, seed: int) -> Iterator[Any]:
    """One batch from each of `count` equal parts, in an order whose every stretch is spread too.

    Its place in the part is random, since a sampler may sort within chunks of a fixed size.
    """
    count = min(count, length)
    places = random.Random(seed)
    picks: list[Any] = []
    passed = 0
    for part in range(count):
        place = places.randrange(part * length // count, (part + 1) * length // count)
        picks += islice(batches, place - passed, place - passed + 1)
        passed = place + 1
    order = sorted(range(len(picks)), key=lambda number: number * GOLDEN_RATIO % 1)
    return iter([picks[number] for number in order])


def thinned_length(loader: Any, length: int, wanted: int) -> int | None:
    """None for a loader that is left alone. Its workers' first batches come on top."""
    thinned: int = wanted + loader.num_workers * ((loader.prefetch_factor or 0) + 1)
    if length * (loader.batch_size or USUAL_BATCH) > MOST_SAMPLES:
        return None
    return min(length, thinned)
