"""From the prepared store to batches on the device."""

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader, Dataset

from timetrial.data.store import Split
from timetrial.measure.order import Order
from timetrial.measure.pauses import ignore_stop_signals
from timetrial.measure.team import Team
from timetrial.study.errors import InputError
from timetrial.study.settings import Size, Workload
from timetrial.tasks import load_task
from timetrial.tasks.parts.views import View, random_view

MOST_WORKERS = 16
BATCHES_AHEAD = 2  # for each worker
BYTES_PER_PIXEL = 5  # an RGB pixel, and a mask's
SHARED_MEMORY = Path("/dev/shm")


class Batch(NamedTuple):
    content: dict[str, Any]
    indices: list[int]
    checksum: int


class _Maker(Dataset[Batch]):
    def __init__(self, store: Path, workload: Workload, size: Size) -> None:
        self.splits = {name: Split(store, name) for name in ("train", "val")}
        self.workload, self.size = workload, size

    def __getitem__(self, order: Order) -> Batch:
        training, indices = order.draws is not None, order.indices.tolist()
        samples = [self.splits["train" if training else "val"].sample(index) for index in indices]
        views = [View(self.size)] * len(samples)
        if order.draws is not None:
            views = [random_view(self.workload, self.size, row) for row in order.draws.tolist()]
        content = load_task(self.workload.task).collate(samples, views, training)
        return Batch(content, indices, order.checksum)


def _unchanged(batch: Batch) -> Batch:
    return batch


class Feeder:
    """One set of loader workers for warm-up, training and evaluation.

    Nothing is loaded before `batches` is called, so all of a phase's input is on its own clock.
    """

    def __init__(
        self, store: Path, workload: Workload, size: Size, team: Team, *, channels_last: bool
    ) -> None:
        self.device, self.channels_last = team.device, channels_last
        self.workers = loader_workers(team)
        self.pinned: bool | None = None
        require_shared_memory(self.workers, workload.batch_size, size)
        maker, self._orders = _Maker(store, workload, size), _Orders()
        self.splits = maker.splits
        self._loader = DataLoader(
            maker,
            batch_size=None,
            sampler=self._orders,
            collate_fn=_unchanged,  # type: ignore[arg-type]
            num_workers=self.workers,
            worker_init_fn=ignore_stop_signals,
            persistent_workers=self.workers > 0,
            prefetch_factor=BATCHES_AHEAD if self.workers else None,
            pin_memory=team.device.type == "cuda",
            generator=torch.Generator(),  # or it would draw from the generator that dropout uses
        )

    def batches(self, orders: Iterable[Order]) -> Iterator[Batch]:
        self._orders.source = orders
        for batch in self._loader:
            if self.pinned is None:
                tensors = filter(torch.is_tensor, batch.content.values())
                self.pinned = self.device.type == "cuda" and all(
                    tensor.is_pinned() for tensor in tensors if tensor.numel()
                )
            yield batch._replace(content={k: self._placed(v) for k, v in batch.content.items()})

    def _placed(self, value: Any) -> Any:
        if not torch.is_tensor(value):
            return value
        value = value.to(self.device, non_blocking=self.device.type == "cuda")
        return value if self.channels_last else value.contiguous()


class _Orders:
    """A sampler whose content can change while the loader keeps its workers."""

    source: Iterable[Order] = ()

    def __iter__(self) -> Iterator[Order]:
        return iter(self.source)


def loader_workers(team: Team) -> int:
    """None on a CPU target, where they would use cores that the target does not have."""
    return 0 if team.device.type == "cpu" else min(team.cores - 1, MOST_WORKERS)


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
