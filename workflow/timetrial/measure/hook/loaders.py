"""Note each batch that a DataLoader gives, and the wait for it."""

from __future__ import annotations

import math
from contextlib import suppress
from operator import length_hint
from time import perf_counter
from typing import Any, Callable

from .epochs import Epochs
from .events import BATCH, END_OF_DATA, Events
from .passes import Pass, thinned_length
from .queues import Queues
from .wrapping import wrap, wrap_method

COMPARED_BATCHES = 256


class Loaders:
    def __init__(self, torch: Any, events: Events, epochs: Epochs) -> None:
        self.torch = torch
        self.events = events
        self.epochs = epochs
        self.queues = Queues()
        self.first_indices: dict[int, list[int]] = {}  # by dataset, to compare the ranks' batches
        self._batches = 0

    def install(self) -> None:
        module = self.torch.utils.data.dataloader
        iterator = module._BaseDataLoaderIter
        wrap(iterator, "__init__", self._start)
        wrap_method(iterator, "_next_index", self._order)
        wrap_method(iterator, "__next__", self._deliver)
        self.queues.install(module._MultiProcessingDataLoaderIter)
        if self.epochs.thin_to:
            wrap_method(module.DataLoader, "__len__", self._told_length)

    def _told_length(self, real: Callable[[Any], int], loader: Any) -> int:
        """Lightning, and many scripts, validate once they have had `len(loader)` batches."""
        length = real(loader)
        told = self._thinned(loader, length) or length
        if told < length:
            self.epochs.note_altered()
        return told

    def _thinned(self, loader: Any, length: int | None) -> int | None:
        if not (length and self.epochs.thin_to) or self._is_stream(loader):
            return None
        return thinned_length(loader, length, self.epochs.thin_to)

    def _is_stream(self, loader: Any) -> bool:
        return isinstance(loader.dataset, self.torch.utils.data.IterableDataset)

    def _start(self, real: Callable[..., None], iterator: Any, loader: Any) -> None:
        """A sampler may take long to find its length, so only a thinned run asks each time."""
        if self.epochs.thin_to or "_timetrial_length" not in vars(loader):
            loader._timetrial_length = None
            with suppress(Exception):  # the script may never ask for it
                if self._is_stream(loader):
                    length = math.ceil(len(loader.dataset) / (loader.batch_size or 1))
                else:
                    length = len(loader._index_sampler)
                loader._timetrial_length = length
        length = loader._timetrial_length
        iterator._timetrial_lengths = length, self._thinned(loader, length)
        iterator._timetrial_is_stream = self._is_stream(loader)
        iterator._timetrial = (), None  # its sampler's iterator, and its pass
        real(iterator, loader)

    def _order(self, real: Callable[..., Any], iterator: Any) -> Any:
        """A batch's size is the number of its indices, since its tensors can have any shape."""
        current = _pass_of(iterator)
        try:
            indices = None
            if self.epochs.thin_to and not iterator._timetrial_is_stream:
                indices = self.epochs.next_batch(current, iterator._sampler_iter, perf_counter())
            if indices is None:
                indices = real(iterator)
        except StopIteration:
            current.is_exhausted = True
            raise
        size = length_hint(indices) if iterator._auto_collation or type(indices) is list else 0
        current.sizes.append(size)
        current.ordered += 1
        if size and self._batches < COMPARED_BATCHES:
            self._batches += 1
            index = next(iter(indices))
            if isinstance(index, int):  # an IterableDataset has none
                self.first_indices.setdefault(id(iterator._dataset), []).append(index)
        return indices

    def _deliver(self, real: Callable[..., Any], iterator: Any) -> Any:
        start = perf_counter()
        if iterator._num_workers:
            self.queues.before_delivery(iterator)
        try:
            batch = real(iterator)
        except StopIteration:
            current = _pass_of(iterator)
            current.is_exhausted = True
            current.ordered = current.delivered  # a stream's workers get orders past its end
            self.events.add([END_OF_DATA, id(iterator._dataset), 0, 0, 0, 0])
            raise
        now = perf_counter()
        current = _pass_of(iterator)
        current.note_delivery(now)
        self.epochs.note_served(current)
        size = current.sizes.popleft() if current.sizes else 0
        has_gradients = self.torch.is_grad_enabled()
        self.events.add([BATCH, id(iterator._dataset), size, now - start, has_gradients, now])
        return batch


def _pass_of(iterator: Any) -> Pass:
    current: Pass
    sampler, current = iterator._timetrial
    if sampler is not iterator._sampler_iter:  # persistent workers begin again
        length, thinned = iterator._timetrial_lengths
        current = Pass(length, thinned, perf_counter())
        iterator._timetrial = iterator._sampler_iter, current
    return current
