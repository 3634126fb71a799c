"""Batches of tokens. They are rows of one mapped file, so no loader worker is needed."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from types import ModuleType

import numpy as np
import torch

from timetrial.data.tokens import Tokens
from timetrial.measure.order import Batch, Order


@dataclass
class TextInput:
    splits: Mapping[str, Tokens]
    task: ModuleType
    pin: bool

    def batches(self, orders: Iterable[Order]) -> Iterator[Batch]:
        made = map(self.made, orders)
        return (batch.changed(torch.Tensor.pin_memory) for batch in made) if self.pin else made

    def made(self, order: Order) -> Batch:
        """A sample's seed, for its masks, is the same whichever process makes it."""
        training = order.draws is not None
        seeds = order.indices if order.draws is None else order.draws[:, 0] * 2**53
        split = self.splits["train" if training else "val"]
        rows = np.array(split.rows[order.indices], np.int64)
        content = self.task.collate(rows, seeds.astype(np.int64), split, training)
        return Batch(content, order.indices.tolist(), order.checksum)
