"""From the prepared store to batches on the device."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from timetrial.launch.config import RunConfig
from timetrial.measure.device import Device
from timetrial.measure.input.decoded import DecodedInput
from timetrial.measure.input.files import BATCHES_AHEAD, FileInput
from timetrial.measure.input.mapped import ExampleInput, TextInput
from timetrial.measure.input.order import Batch, BatchPlan, training_plans
from timetrial.measure.recipes import Choices
from timetrial.measure.timing import PhaseTimer
from timetrial.measure.world import World

Source = FileInput | TextInput | ExampleInput


class InputPipeline:
    """Nothing is loaded before it is asked for, except by workers that `lead_in` has started."""

    def __init__(
        self, config: RunConfig, choices: Choices, world: World, timer: PhaseTimer
    ) -> None:
        self.training = config.training
        self.choices = choices
        self.world = world
        self.timer = timer
        self.source: Source
        if config.info.modality.has_pixels:
            self.source = FileInput(config, world, choices.loader_workers)
        elif config.is_padded:
            self.source = ExampleInput(config, world, choices.few_lengths)
        else:
            self.source = TextInput(config, world)
        self.examples = self.source if isinstance(self.source, ExampleInput) else None
        self.decoded = DecodedInput(config.decoded, config, world) if config.decoded else None
        self.training_workers = 0 if self.decoded else choices.loader_workers
        self._under_way: Iterator[Sequence[Batch]] | None = None
        self.pinned: bool | None = None
        self._stream = world.device.module.Stream() if choices.overlap_copies else None

    @property
    def bytes_on_device(self) -> int:
        return self.decoded.stored.nbytes if self.decoded and self.decoded.place == "device" else 0

    @property
    def _parts_in_a_step(self) -> int:
        return self.training.batch_size // self.world.size // self.training.micro_batch

    def steps(self, first: int, end: int) -> Iterator[Sequence[Batch]]:
        """This rank's micro-batches for each of these training steps."""
        under_way = self._under_way
        self._under_way = None
        if under_way and first == 0:
            return islice(under_way, end)
        return self._steps(self._plans(first, end))

    def lead_in(self, end: int) -> Iterator[Sequence[Batch]]:
        """Steps to warm up on, after which the workers go straight on to those from 0 to `end`.

        A loader that starts on the clock makes the first step wait for a whole batch. Its workers
        then fill their queues all at once, which takes the cores and pins new memory.
        """
        count = math.ceil(self.training_workers * BATCHES_AHEAD / self._parts_in_a_step)
        self._under_way = self._steps(chain(self._plans(0, count), self._plans(0, end)))
        return islice(self._under_way, count)

    def _plans(self, first: int, end: int) -> Iterator[BatchPlan]:
        samples = len(self.source.splits["train"])
        endless = training_plans(self.training, samples, self.world.rank, self.world.size, first)
        return islice(endless, end - first)

    def _steps(self, plans: Iterable[BatchPlan]) -> Iterator[Sequence[Batch]]:
        parts = (part for plan in plans for part in plan.in_parts(self.training.micro_batch))
        batches: Iterator[Batch]
        if self.decoded:
            batches = map(self.decoded.augment, self._on_device(self.decoded.batches(parts)))
        else:
            batches = self._on_device(self.source.batches(parts))
        step = []
        for batch in batches:
            step.append(self.in_layout(batch))
            if len(step) == self._parts_in_a_step:
                yield step
                step = []

    def for_evaluation(self, plans: Iterable[BatchPlan]) -> Iterator[Batch]:
        """Never use decoded pixels here, so that every recipe is scored on the same images."""
        return map(self.in_layout, self._on_device(self.source.batches(plans)))

    def in_layout(self, batch: Batch) -> Batch:
        if not self.choices.channels_last and "images" in batch.content:
            batch.content["images"] = batch.content["images"].contiguous()
        return batch

    def _on_device(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        device = self.world.device
        on_host = map(self._note_arrival, batches)
        if self._stream:
            on_device = overlapped(on_host, device, self._stream)
        else:
            on_device = (copied(batch, device) for batch in on_host)
        for batch in on_device:
            self.timer.end("copy")
            yield batch

    def _note_arrival(self, batch: Batch) -> Batch:
        self.timer.end("input")
        if self.pinned is None:
            filled = (tensor for tensor in batch.tensors() if tensor.numel())
            self.pinned = self.world.device.has_streams and all(t.is_pinned() for t in filled)
        return batch


def copied(batch: Batch, device: Device) -> Batch:
    """Copy a batch from the host to the device."""
    return batch.changed(lambda tensor: tensor.to(device.handle, non_blocking=device.has_streams))


def overlapped(batches: Iterable[Batch], device: Device, stream: Any) -> Iterator[Batch]:
    """Copy the next batch on a stream of its own while the device trains on this one."""

    def received(batch: Batch, arrived: Any) -> Batch:
        training = device.module.current_stream()
        training.wait_event(arrived)
        for tensor in batch.tensors():
            tensor.record_stream(training)  # or the next copy could reuse its memory too early
        return batch

    sent = None
    for batch in batches:
        with device.module.stream(stream):
            arriving = copied(batch, device), stream.record_event()
        if sent:
            yield received(*sent)
        sent = arriving
    if sent:
        yield received(*sent)
