"""Training batches from decoded pixels, wherever they fit: on the device, the host or the disk."""

import mmap
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from timetrial.data.decoded import Decoded
from timetrial.data.parallel import in_order
from timetrial.data.store import IGNORED_PIXEL, Split
from timetrial.measure.order import Batch, Order
from timetrial.measure.team import Team
from timetrial.study.machine import usable_memory
from timetrial.study.workload import Size, Workload
from timetrial.tasks import load_task
from timetrial.tasks.parts.batch_views import (
    cut_masks,
    cut_one_by_one,
    cut_together,
    snapped,
    whole,
)
from timetrial.tasks.parts.views import random_windows

MOST_THREADS = 4  # they only copy, and a few fill the memory bus
SHARE_OF_MEMORY = 0.5


def place_for(nbytes: int, team: Team) -> str:
    """Ask after warm-up, when the model holds what it needs: data must not cause its OOM."""
    if team.device.type == "cuda":
        free, _ = torch.cuda.mem_get_info(team.device)
        if nbytes <= SHARE_OF_MEMORY * min(team.gather(free)):
            return "device"
    return "host" if nbytes <= SHARE_OF_MEMORY * min(team.gather(usable_memory())) else "disk"


class DecodedInput:
    """`batches` is the host's part of the work, and `finished` is the device's."""

    def __init__(
        self, decoded: Decoded, split: Split, workload: Workload, size: Size, team: Team
    ) -> None:
        self.stored, self.split, self.workload, self.size = decoded, split, workload, size
        self.team, self.task, self.place = team, load_task(workload.task), "disk"
        self._on_cpu = team.device.type == "cpu"
        self._maps = decoded.mapped()
        self._arrays = {
            name: np.frombuffer(self._maps[name], row) for name, row in decoded.rows.items()
        }
        with warnings.catch_warnings(action="ignore"):  # that they are read-only, as they should be
            self._tensors = {name: torch.from_numpy(each) for name, each in self._arrays.items()}

    def settle(self, place: str | None) -> None:
        place = place or place_for(self.stored.nbytes, self.team)
        self.place = "host" if place == "device" and self._on_cpu else place
        if self.place == "device":
            self._tensors = {name: t.to(self.team.device) for name, t in self._tensors.items()}
        elif self.place == "host":  # the page cache then holds one copy for all ranks
            for content in self._maps.values():
                np.frombuffer(content, np.uint8)[:: mmap.PAGESIZE].max()

    def batches(self, orders: Iterable[Order]) -> Iterator[Batch]:
        device, threads = self.team.device, min(MOST_THREADS, max(1, self.team.cores - 1))
        if device.type != "cuda" or self.place == "device":
            yield from map(self._gathered, orders)
            return
        # Pinning on a thread with no device of its own would make a context on the first GPU.
        with ThreadPoolExecutor(threads, "gather", torch.cuda.set_device, (device,)) as pool:
            yield from in_order(pool, self._gathered, orders, threads + 1)

    def finished(self, batch: Batch) -> Batch:
        content = batch.content
        cuts = content.pop("cuts")
        if self.place == "device":
            indices = content.pop("indices")
            content |= {name: each.index_select(0, indices) for name, each in self._tensors.items()}
        if "images" not in content:
            content["images"] = cut_one_by_one(
                self._arrays["images"], batch.indices, cuts, self.size
            )
        else:
            cut = whole if self._on_cpu else cut_together
            content["images"] = cut(content["images"].permute(0, 3, 1, 2), cuts, self.size)
        if "masks" in content:
            content["masks"] = cut_masks(content["masks"], cuts, self.size).short() + IGNORED_PIXEL
        return batch

    def _gathered(self, order: Order) -> Batch:
        assert order.draws is not None
        indices, pin = order.indices, self.team.device.type == "cuda"
        cuts, windows = snapped(random_windows(self.workload, order.draws), self.stored.size)
        content = self.task.annotations(self.split, indices, windows, self.size)
        content["cuts"] = torch.from_numpy(cuts)
        if self.place == "device":
            content["indices"] = torch.from_numpy(indices)
        else:
            content |= self._pixels(indices, pin)
        batch = Batch(content, indices.tolist(), order.checksum)
        return batch.changed(torch.Tensor.pin_memory) if pin else batch

    def _pixels(self, indices: np.ndarray, pin: bool) -> dict[str, torch.Tensor]:
        if self.place == "disk":
            self._read_ahead(indices)
        pixels = {}
        for name, array in self._arrays.items():
            if name == "images" and self._on_cpu and self.workload.crop < 1:
                continue  # they are cut straight from the store
            shape, dtype = (len(indices), *array.shape[1:]), self._tensors[name].dtype
            pixels[name] = torch.empty(shape, dtype=dtype, pin_memory=pin)
            array.take(indices, axis=0, out=pixels[name].numpy(), mode="clip")  # "raise" copies
        return pixels

    def _read_ahead(self, indices: np.ndarray) -> None:
        """Ask for the whole batch at once. Page faults would fetch it a piece at a time."""
        for name, content in self._maps.items():
            length = self._arrays[name].strides[0]
            for start in (indices * length).tolist():
                before = start % mmap.PAGESIZE
                content.madvise(mmap.MADV_WILLNEED, start - before, length + before)
