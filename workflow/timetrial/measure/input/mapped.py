"""Batches from mapped files. Reading them is so cheap that no loader worker is needed."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

import torch

from timetrial.measure.input.order import Batch, BatchPlan
from timetrial.measure.world import World


class MappedInput(ABC):
    def __init__(self, world: World) -> None:
        self._pin = world.device.has_streams

    @abstractmethod
    def load(self, plan: BatchPlan) -> Batch: ...

    def batches(self, plans: Iterable[BatchPlan]) -> Iterator[Batch]:
        loaded = map(self.load, plans)
        return (batch.changed(torch.Tensor.pin_memory) for batch in loaded) if self._pin else loaded
