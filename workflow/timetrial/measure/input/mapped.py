"""Batches of text and speech. They come from mapped files, so no loader worker is needed."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from typing import cast

import numpy as np
import torch

from timetrial.data.store.examples import SAMPLE_RATE, Examples, Selection
from timetrial.data.store.tokens import Tokens
from timetrial.launch.config import RunConfig
from timetrial.measure.input.order import Batch, BatchPlan, training_plans
from timetrial.measure.world import World
from timetrial.records.parts import Amount
from timetrial.tasks._shared.packing import packed_arrays, rows_for
from timetrial.tasks.base import ExampleTask, TextTask, as_tensors, load_task


class MappedInput(ABC):
    def __init__(self, world: World) -> None:
        self._pin = world.device.has_streams

    @abstractmethod
    def load(self, plan: BatchPlan) -> Batch: ...

    def batches(self, plans: Iterable[BatchPlan]) -> Iterator[Batch]:
        loaded = map(self.load, plans)
        return (batch.changed(torch.Tensor.pin_memory) for batch in loaded) if self._pin else loaded


class TextInput(MappedInput):
    """Rows of tokens, all of one length."""

    kind = "tokens"

    def __init__(self, config: RunConfig, world: World) -> None:
        super().__init__(world)
        assert config.store
        self.splits = {name: Tokens(config.store, name) for name in ("train", "val")}
        self._task = cast(TextTask, load_task(config.task))

    def load(self, plan: BatchPlan) -> Batch:
        """Load one batch. A sample's seed, for its masks, is the same on every rank."""
        training = plan.draws is not None
        seeds = plan.indices if plan.draws is None else plan.draws[:, 0] * 2**53
        split = self.splits["train" if training else "val"]
        rows = np.array(split.rows[plan.indices], np.int64)
        content = self._task.collate(rows, seeds.astype(np.int64), split, training)
        return Batch(content, plan.indices.tolist(), plan.checksum)


class ExampleInput(MappedInput):
    """Examples that differ in length, padded to the longest of their global batch."""

    kind = "examples"

    def __init__(self, config: RunConfig, world: World, few_lengths: bool = False) -> None:
        super().__init__(world)
        assert config.store
        self.splits = {name: Examples(config.store, name, few_lengths) for name in ("train", "val")}
        self._task = cast(ExampleTask, load_task(config.task))
        self._training = config.training
        self._packing = config.packing
        self._amounts = cache(self._count_amounts)  # the record and three probes ask for them

    def load(self, plan: BatchPlan) -> Batch:
        split = self.splits["val" if plan.draws is None else "train"]
        samples = Selection(split, plan.indices, plan.global_batch)
        is_packed = self._packing and plan.draws is not None  # each example is scored on its own
        arrays = packed_arrays(samples) if is_packed else self._task.arrays(samples)
        return Batch(as_tensors(arrays), plan.indices.tolist(), plan.checksum)

    def amount(self, steps: int) -> Amount:
        """What the first steps held. It follows from the order, so no timed step counts it."""
        real, padded = self._amounts(steps).sum(0).tolist()
        if "audio" in self.splits["train"].lengths:
            return Amount("audio_seconds", real / SAMPLE_RATE, padded / SAMPLE_RATE)
        return Amount("tokens", real, padded)

    def typical_step(self, steps: int) -> tuple[int, float]:
        """The step whose padded size is nearest to the mean, and that mean over its size."""
        sizes = self._amounts(steps)[:, 1]
        step = int(np.abs(sizes - sizes.mean()).argmin())
        return step, sizes.mean() / sizes[step]

    def longest_step(self, steps: int) -> int:
        return int(self._amounts(steps)[:, 1].argmax())

    def _count_amounts(self, steps: int) -> np.ndarray:
        split = self.splits["train"]
        plans = islice(training_plans(self._training, len(split), rank=0, ranks=1), steps)
        return np.array([self._amounts_of(split, plan) for plan in plans])

    def _amounts_of(self, split: Examples, plan: BatchPlan) -> tuple[int, int]:
        real, padded = split.amounts(plan.indices)
        if not self._packing:
            return real, padded
        parts = plan.in_parts(self._training.micro_batch)
        lengths = (split.lengths["tokens"][part.indices].tolist() for part in parts)
        packed = (rows_for(each, split.most_tokens) for each in lengths)
        return real, sum(len(rows) * width for rows, width in packed)
