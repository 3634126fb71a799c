"""Did two groups of runs do the same work, and what else should a reader know about them?"""

from collections import Counter
from collections.abc import Callable, Sequence

from timetrial.study.record import Record
from timetrial.study.words import counted

FAILURES = {"oom": "out of memory", "diverged": "diverged"}
CLOCK_TOLERANCE = 0.02

Aspects = dict[str, Callable[[Record], object]]

SAME_SAMPLES: Aspects = {
    "data": lambda record: record.hashes.data,
    "sample order": lambda record: record.hashes.order,
    "pretrained weights": lambda record: record.hashes.weights,
    "global batch": lambda record: record.effective.get("global_batch"),
    "image size": lambda record: record.effective.get("image_size"),
}
SAME_WORK: Aspects = SAME_SAMPLES | {
    "precision": lambda record: record.effective.get("precision"),
    "TF32": lambda record: [record.effective.get(f"tf32_{op}") for op in ("matmul", "cudnn")],
}
SAME_SOFTWARE: Aspects = {
    "measuring code": lambda record: record.hashes.code,
    "torch versions": lambda record: record.libraries.get("torch"),
    "compilation": lambda record: record.effective.get("compile", False),
    "use of micro-batches": lambda record: _accumulates(record),
}


EVENTS: Aspects = {
    "resumed from a checkpoint": lambda record: record.resumes,
    "evaluation failed": lambda record: record.quality.error,
    "the GPU was busy at the start": lambda record: record.hardware.gpu_busy,
    "compiled again on the training clock": lambda r: r.effective.get("compiled_on_the_clock"),
    "the data was read from disk": lambda record: record.effective.get("data_in") == "disk",
}


def differing(records: Sequence[Record], aspects: Aspects) -> list[str]:
    return [name for name, of in aspects.items() if len({str(of(r)) for r in records}) > 1]


def cell_notes(records: Sequence[Record], repeats: int) -> list[str]:
    """About one workload, target and recipe by itself."""
    if not records:
        return ["not measured"]
    failed = Counter(FAILURES[record.status] for record in records if record.status != "ok")
    notes = [
        failure if count == len(records) else f"{failure} in {count} of {len(records)} runs"
        for failure, count in failed.items()
    ]
    if len(records) < repeats:
        notes.append(f"{len(records)} of {repeats} runs")
    if len({(record.hardware.cpu, *record.hardware.gpus) for record in records}) > 1:
        notes.append("mixed hardware under one target name")
    if len({record.effective.get("threads") for record in records}) > 1:
        notes.append("runs had different numbers of cores (set the target's 'threads')")
    for note, applies in EVENTS.items():
        if count := sum(bool(applies(record)) for record in records):
            notes.append(f"{note} in {counted(count, 'run')}")
    if any(map(_clocks_disagree, records)):
        notes.append("device events and the wall clock disagree")
    if any(
        r.effective.get("device") == "cuda" and r.effective.get("pinned") is False for r in records
    ):
        notes.append("batches were not pinned")
    return notes


def _accumulates(record: Record) -> bool:
    effective = record.effective
    if "micro_batch" not in effective:
        return False
    return effective["micro_batch"] * effective["processes"] < effective["global_batch"]


def _clocks_disagree(record: Record) -> bool:
    wall, events = record.clocks.train, record.clocks.train_by_events
    return wall is not None and events is not None and abs(events / wall - 1) > CLOCK_TOLERANCE
