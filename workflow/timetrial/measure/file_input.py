"""Batches from encoded files, one sample at a time, in DataLoader workers."""

import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.utils.data import DataLoader, Dataset

from timetrial.data.store import Split
from timetrial.measure.order import Batch, Order
from timetrial.measure.pauses import ignore_stop_signals
from timetrial.measure.team import Team
from timetrial.study.errors import InputError
from timetrial.study.workload import Size, Workload
from timetrial.tasks import load_task
from timetrial.tasks.parts.views import View, random_windows, views_of

BATCHES_AHEAD = 2  # for each worker
BYTES_PER_PIXEL = 5  # an RGB pixel, and a mask's
SHARED_MEMORY = Path("/dev/shm")


class FileInput:
    """One set of loader workers for warm-up, training and evaluation."""

    def __init__(
        self, splits: dict[str, Split], workload: Workload, size: Size, team: Team, workers: int
    ) -> None:
        require_shared_memory(workers, workload.batch_size, size)
        self._orders = _Orders()
        self._maker = _Maker(splits, workload, size)
        self._loader = DataLoader(
            self._maker,
            batch_size=None,
            sampler=self._orders,
            collate_fn=_unchanged,  # type: ignore[arg-type]
            num_workers=workers,
            worker_init_fn=ignore_stop_signals,
            persistent_workers=workers > 0,
            prefetch_factor=BATCHES_AHEAD if workers else None,
            pin_memory=team.device.type == "cuda",
            generator=torch.Generator(),  # or it would draw from the generator that dropout uses
        )

    def batches(self, orders: Iterable[Order]) -> Iterator[Batch]:
        self._orders.source = orders
        yield from self._loader

    def made(self, order: Order) -> Batch:
        """In this process."""
        return self._maker[order]


@dataclass
class _Maker(Dataset[Batch]):
    splits: dict[str, Split]
    workload: Workload
    size: Size

    def __getitem__(self, order: Order) -> Batch:
        training, indices = order.draws is not None, order.indices.tolist()
        samples = [self.splits["train" if training else "val"].sample(index) for index in indices]
        views = [View(self.size)] * len(samples)
        if order.draws is not None:
            views = views_of(random_windows(self.workload, order.draws), self.size)
        content = load_task(self.workload.task).collate(samples, views, training)
        return Batch(content, indices, order.checksum)


def _unchanged(batch: Batch) -> Batch:
    return batch


class _Orders:
    """A sampler whose content can change while the loader keeps its workers."""

    source: Iterable[Order] = ()

    def __iter__(self) -> Iterator[Order]:
        return iter(self.source)


def require_shared_memory(
    workers: int, global_batch: int, size: Size, folder: Path = SHARED_MEMORY
) -> None:
    if not workers or not folder.exists():
        return
    needed = (workers * BATCHES_AHEAD + 1) * global_batch * size[0] * size[1] * BYTES_PER_PIXEL
    if (free := shutil.disk_usage(folder).free) < needed:
        raise InputError(
            f"{folder} has {free / 1e6:,.0f} MB free, and the loader needs {needed / 1e6:,.0f} MB. "
            "Enlarge it (docker: --shm-size; Kubernetes: an emptyDir with medium: Memory), or "
            "lower the target's 'threads'."
        )
