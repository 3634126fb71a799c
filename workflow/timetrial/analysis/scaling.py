"""Scaling efficiency over devices, and how many baseline GPUs one other GPU equals."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from timetrial.analysis.cells import Cells, Row, finished, is_open, names, rates
from timetrial.analysis.columns import true_or_false
from timetrial.analysis.comparability import SAME_BATCHES, SAME_WORK, differing
from timetrial.analysis.statistics import Ratio, geometric_mean, mean_ratio
from timetrial.records.format import Record
from timetrial.study.settings import Study


class Entry(NamedTuple):
    target: str
    runs: list[Record]

    @property
    def is_gpu(self) -> bool:
        return bool(self.runs[0].hardware.gpus)

    @property
    def hardware(self) -> str:
        hardware = self.runs[0].hardware
        return hardware.gpus[0] if self.is_gpu else hardware.cpu

    @property
    def devices(self) -> int:
        """The number of GPUs, or of cores for a CPU target."""
        effective = self.runs[0].effective
        return (effective.processes or 1) * (1 if self.is_gpu else effective.threads or 1)

    @property
    def rate(self) -> float:
        return geometric_mean(rates(self.runs))


def scaling_rows(study: Study, cells: Cells) -> Iterator[Row]:
    for name, recipe in product(study.workloads, study.recipes):
        entries = [
            Entry(target, runs)
            for target in study.targets or {}
            if (runs := finished(cells[name, target, recipe])) and not is_open(study, name, target)
        ]
        base = next((entry for entry in entries if entry.target == study.baseline), None)
        for entry in entries:
            reference = _of_a_kind(entries, entry, base)[0]
            if entry.devices > reference.devices:
                row = _scaled(entry, reference, study.workloads[name].scaling == "weak")
            elif base and entry.devices == 1 and _are_other_gpus(entry, base):
                row = _worth(entry, _of_a_kind(entries, base, base))
            else:
                continue
            batch = entry.runs[0].effective.global_batch
            row |= {"hardware": entry.hardware, "devices": entry.devices, "global_batch": batch}
            yield names((name, entry.target, recipe)) | row


def _of_a_kind(entries: Sequence[Entry], like: Entry, base: Entry | None) -> list[Entry]:
    """The entries on the same hardware: fewest devices first, and the baseline among equals."""
    same = (e for e in entries if (e.is_gpu, e.hardware) == (like.is_gpu, like.hardware))
    return sorted(same, key=lambda entry: (entry.devices, entry is not base))


def _are_other_gpus(entry: Entry, base: Entry) -> bool:
    return entry.is_gpu and base.is_gpu and entry.hardware != base.hardware


def _against(entry: Entry, reference: Entry, weak: bool = False) -> tuple[Ratio, Row]:
    ratio = mean_ratio([(rates(entry.runs), rates(reference.runs))])
    ignored = set(SAME_BATCHES if weak else ())
    unlike = set(differing(entry.runs + reference.runs, SAME_WORK)) - ignored
    row: Row = {"reference": reference.target, "reference_hardware": reference.hardware}
    row |= {"samples_per_second": entry.rate, "reference_samples_per_second": reference.rate}
    return ratio, row | ratio.named("speedup", "ci") | {"comparable": true_or_false(not unlike)}


def _scaled(entry: Entry, reference: Entry, weak: bool) -> Row:
    ratio, row = _against(entry, reference, weak)
    return row | ratio.scaled(reference.devices / entry.devices).named("efficiency")


def _worth(entry: Entry, others: Sequence[Entry]) -> Row:
    """How many of the other GPUs this one equals, interpolated on their log-log speed curve."""
    curve = [others[0]]
    for other in others:
        if other.devices > curve[-1].devices and other.rate > curve[-1].rate:
            curve.append(other)
    speeds = [math.log(point.rate / curve[0].rate) for point in curve]
    counts = [math.log(point.devices) for point in curve]

    def devices_for(speedup: float) -> float:
        within = min(max(math.log(speedup), 0), speeds[-1])
        return math.exp(np.interp(within, speeds, counts) + math.log(speedup) - within)

    ratio, row = _against(entry, curve[0])
    equals = Ratio(devices_for(ratio.value), *(end and devices_for(end) for end in ratio[1:]))
    is_within = 0 <= math.log(ratio.value) <= speeds[-1] and len(curve) > 1
    row["basis"] = "interpolated" if is_within else "perfect scaling"
    return row | equals.named("equals")
