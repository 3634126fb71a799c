"""From the prepared store to batches on the device."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from timetrial.launch.config import RunConfig
from timetrial.measure.input.copies import copied, overlapped
from timetrial.measure.input.decoded import DecodedInput
from timetrial.measure.input.examples import ExampleInput
from timetrial.measure.input.files import FileInput
from timetrial.measure.input.order import Batch, BatchPlan, training_plans
from timetrial.measure.input.text import TextInput
from timetrial.measure.recipes import Choices
from timetrial.measure.timing import PhaseTimer
from timetrial.measure.world import World

Source = FileInput | TextInput | ExampleInput


class InputPipeline:
    """Nothing is loaded before it is asked for, so loading is always on the clock that needs it."""

    def __init__(
        self, config: RunConfig, choices: Choices, world: World, timer: PhaseTimer
    ) -> None:
        self.training, self.choices, self.world, self.timer = config.training, choices, world, timer
        of_text = ExampleInput if config.is_padded else TextInput
        source = FileInput if config.info.modality.has_pixels else of_text
        self.source: Source = source(config, world, choices.loader_workers)
        self.examples = self.source if isinstance(self.source, ExampleInput) else None
        self.decoded = DecodedInput(config.decoded, config, world) if config.decoded else None
        self.training_workers = 0 if self.decoded else choices.loader_workers
        self.pinned: bool | None = None
        self._stream = world.device.module.Stream() if choices.overlap_copies else None

    @property
    def bytes_on_device(self) -> int:
        return self.decoded.stored.nbytes if self.decoded and self.decoded.place == "device" else 0

    def steps(self, first: int, end: int) -> Iterator[Sequence[Batch]]:
        """This rank's micro-batches for each of these training steps."""
        training, world, samples = self.training, self.world, len(self.source.splits["train"])
        plans = islice(
            training_plans(training, samples, world.rank, world.size, first), end - first
        )
        parts = (part for plan in plans for part in plan.in_parts(training.micro_batch))
        if self.decoded:
            batches: Iterator[Batch] = map(
                self.decoded.augment, self._on_device(self.decoded.batches(parts))
            )
        else:
            batches = self._on_device(self.source.batches(parts))
        count = training.batch_size // world.size // training.micro_batch
        return zip(*[map(self.in_layout, batches)] * count, strict=True)

    def for_evaluation(self, plans: Iterable[BatchPlan]) -> Iterator[Batch]:
        """Never use decoded pixels here, so that every recipe is scored on the same images."""
        return map(self.in_layout, self._on_device(self.source.batches(plans)))

    def in_layout(self, batch: Batch) -> Batch:
        if not self.choices.channels_last and "images" in batch.content:
            batch.content["images"] = batch.content["images"].contiguous()
        return batch

    def _on_device(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        ready, device = map(self._note_arrival, batches), self.world.device
        here = (copied(batch, device) for batch in ready)
        for batch in overlapped(ready, device, self._stream) if self._stream else here:
            self.timer.end("copy")
            yield batch

    def _note_arrival(self, batch: Batch) -> Batch:
        self.timer.end("input")
        if self.pinned is None:
            filled = (tensor for tensor in batch.tensors() if tensor.numel())
            self.pinned = self.world.device.has_streams and all(t.is_pinned() for t in filled)
        return batch
