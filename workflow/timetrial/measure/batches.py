"""From the prepared store to batches on the device."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import torch

from timetrial.data.decoded import Decoded
from timetrial.data.store import Split
from timetrial.measure.copies import copied, overlapped
from timetrial.measure.decoded_input import DecodedInput
from timetrial.measure.file_input import FileInput
from timetrial.measure.order import Batch, Order
from timetrial.measure.recipes import Choices
from timetrial.measure.team import Team
from timetrial.study.settings import Size, Workload


class Feeder:
    """Nothing is loaded before batches are asked for, so a phase's input is on its own clock."""

    def __init__(
        self,
        store: Path,
        decoded: Decoded | None,
        workload: Workload,
        size: Size,
        choices: Choices,
        team: Team,
    ) -> None:
        self.device, self.channels_last = team.device, choices.channels_last
        self.splits = {name: Split(store, name) for name in ("train", "val")}
        self.files = FileInput(self.splits, workload, size, team, choices.loader_workers)
        train = self.splits["train"]
        self.decoded = DecodedInput(decoded, train, workload, size, team) if decoded else None
        self.pinned: bool | None = None
        self._stream = torch.cuda.Stream(team.device) if choices.overlap_copies else None

    def for_training(self, orders: Iterable[Order]) -> Iterator[Batch]:
        if self.decoded:
            made = map(self.decoded.finished, self._on_device(self.decoded.batches(orders)))
            return map(self._in_layout, made)
        return self.from_files(orders)

    def from_files(self, orders: Iterable[Order]) -> Iterator[Batch]:
        """Evaluation always comes this way, so that every recipe is scored on the same pixels."""
        return map(self._in_layout, self._on_device(self.files.batches(orders)))

    def _on_device(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        checked = map(self._note_pinning, batches)
        if self._stream:
            return overlapped(checked, self._stream)
        return (copied(batch, self.device) for batch in checked)

    def _note_pinning(self, batch: Batch) -> Batch:
        if self.pinned is None:
            self.pinned = self.device.type == "cuda" and all(
                tensor.is_pinned() for tensor in batch.tensors() if tensor.numel()
            )
        return batch

    def _in_layout(self, batch: Batch) -> Batch:
        if not self.channels_last:
            batch.content["images"] = batch.content["images"].contiguous()
        return batch
