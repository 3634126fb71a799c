"""Count what a CUDA graph holds each time that it is replayed, and not while it is captured."""

from __future__ import annotations

from array import array
from typing import Any, Callable

from .models import Models
from .wrapping import wrap


class Graphs:
    def __init__(self, models: Models, on_step: Callable[[], None]) -> None:
        self.models = models
        self.on_step = on_step
        self.is_capturing = False
        self.captured_steps = 0
        self._first_event = 0

    def install(self, graph_class: Any) -> None:
        wrap(graph_class, "capture_begin", self._begin)
        wrap(graph_class, "capture_end", self._end)
        wrap(graph_class, "replay", self._replay)

    def _begin(self, real: Callable[..., None], *words: Any, **keys: Any) -> None:
        real(*words, **keys)
        self.is_capturing = True
        self.models.may_read_inputs = False
        self.models.backward.keeps_losses = False
        self.captured_steps = 0
        self._first_event = len(self.models.events.numbers)

    def _end(self, real: Callable[..., None], graph: Any, *words: Any, **keys: Any) -> None:
        self.is_capturing = False
        self.models.may_read_inputs = True
        numbers = self.models.events.numbers
        graph._timetrial = numbers[self._first_event :], self.captured_steps
        del numbers[self._first_event :]
        real(graph, *words, **keys)

    def _replay(self, real: Callable[..., None], graph: Any, *words: Any, **keys: Any) -> None:
        real(graph, *words, **keys)
        if self.models.is_inside:  # torch.compile's own graph, in a call that has been noted
            return
        numbers, steps = getattr(graph, "_timetrial", (array("d"), 0))
        self.models.events.numbers.extend(numbers)
        for _ in range(steps):
            self.on_step()
