"""From the prepared store to batches on the device."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch

from timetrial.data.decoded import Decoded
from timetrial.data.store import Split
from timetrial.data.tokens import Tokens
from timetrial.measure.copies import copied, overlapped
from timetrial.measure.decoded_input import DecodedInput
from timetrial.measure.file_input import FileInput
from timetrial.measure.laps import Laps
from timetrial.measure.order import Batch, Order
from timetrial.measure.recipes import Choices
from timetrial.measure.team import Team
from timetrial.measure.text_input import TextInput
from timetrial.study.workload import Size, Workload
from timetrial.tasks import load_task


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
        laps: Laps,
    ) -> None:
        self.device, self.channels_last = team.device, choices.channels_last
        self.laps = laps
        kind = Tokens if workload.reads_text else Split
        self.splits: dict[str, Any] = {name: kind(store, name) for name in ("train", "val")}
        self.files = (
            TextInput(self.splits, load_task(workload.task), pin=team.device.type == "cuda")
            if workload.reads_text
            else FileInput(self.splits, workload, size, team, choices.loader_workers)
        )
        train = self.splits["train"]
        self.decoded = DecodedInput(decoded, train, workload, size, team) if decoded else None
        self.pinned: bool | None = None
        self._stream = torch.cuda.Stream(team.device) if choices.overlap_copies else None

    def for_training(self, orders: Iterable[Order]) -> Iterator[Batch]:
        if self.decoded:
            made = map(self.decoded.finished, self._on_device(self.decoded.batches(orders)))
            return map(self.in_layout, made)
        return self.from_files(orders)

    def from_files(self, orders: Iterable[Order]) -> Iterator[Batch]:
        """Evaluation always comes this way, so that every recipe is scored on the same pixels."""
        return map(self.in_layout, self._on_device(self.files.batches(orders)))

    def _on_device(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        ready = map(self._note_arrival, batches)
        here = (copied(batch, self.device) for batch in ready)
        for batch in overlapped(ready, self._stream) if self._stream else here:
            self.laps.end("copy")
            yield batch

    def _note_arrival(self, batch: Batch) -> Batch:
        self.laps.end("input")
        if self.pinned is None:
            self.pinned = self.device.type == "cuda" and all(
                tensor.is_pinned() for tensor in batch.tensors() if tensor.numel()
            )
        return batch

    def in_layout(self, batch: Batch) -> Batch:
        if not self.channels_last and "images" in batch.content:
            batch.content["images"] = batch.content["images"].contiguous()
        return batch
