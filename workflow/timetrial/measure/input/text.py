"""Batches of tokens. They are rows of one mapped file."""

from typing import cast

import numpy as np

from timetrial.data.store.tokens import Tokens
from timetrial.launch.config import RunConfig
from timetrial.measure.input.mapped import MappedInput
from timetrial.measure.input.order import Batch, BatchPlan
from timetrial.measure.world import World
from timetrial.tasks.base import TextTask, load_task


class TextInput(MappedInput):
    kind = "tokens"

    def __init__(self, config: RunConfig, world: World, workers: int) -> None:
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
