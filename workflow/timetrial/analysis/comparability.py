"""Did two groups of runs do the same work, with the same software, to the same end?"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations
from statistics import fmean

from timetrial.analysis.doubts import Doubt
from timetrial.analysis.statistics import means_differ
from timetrial.common.messages import counted
from timetrial.records.format import Record
from timetrial.study.tasks import METRICS

# Threads, DDP and instruction sets move the output by 4e-6 at most; another batch, by 0.026.
OUTPUT_TOLERANCE = 1e-3
PERPLEXITY_TOLERANCE = 0.1

Check = Callable[[Sequence[Record]], bool]  # do these records differ?
Checks = dict[str, Check]


def varies(aspect: Callable[[Record], object]) -> Check:
    return lambda records: len({str(aspect(record)) for record in records}) > 1


def for_one_seed(check: Check) -> Check:
    """Apply a check within each seed, since time-to-quality repeats use different seeds."""

    def in_any_group(records: Sequence[Record]) -> bool:
        groups = defaultdict(list)
        for record in records:
            groups[record.reached is not None and record.repeat].append(record)
        return any(map(check, groups.values()))

    return in_any_group


def output_distance(one: Sequence[float], other: Sequence[float]) -> float:
    scale = max(math.hypot(*one), math.hypot(*other))
    return math.dist(one, other) / scale if scale else 0


def _outputs_differ(records: Sequence[Record]) -> bool:
    outputs = {tuple(r.probes.untrained_output) for r in records if r.probes.untrained_output}
    return any(output_distance(*pair) > OUTPUT_TOLERANCE for pair in combinations(outputs, 2))


def _accumulates(record: Record) -> bool:
    effective = record.effective
    in_one_pass = (effective.micro_batch or 0) * (effective.processes or 1)
    return 0 < in_one_pass < (effective.global_batch or 0)


SAME_DATA: Checks = {"data": varies(lambda record: record.hashes.data)}
SAME_BATCHES: Checks = {
    "sample order": for_one_seed(varies(lambda record: record.hashes.order)),
    "global batch": varies(lambda record: record.effective.global_batch),
}
SAME_SAMPLES: Checks = {
    **SAME_DATA,
    **SAME_BATCHES,
    "pretrained weights": varies(lambda record: record.hashes.weights),
    "image size": varies(lambda record: record.effective.image_size),
    "untrained output": for_one_seed(_outputs_differ),
}
SAME_WORK: Checks = SAME_SAMPLES | {
    "precision": varies(lambda record: record.effective.precision),
    "TF32": varies(lambda r: (r.effective.tf32_matmul, r.effective.tf32_cudnn)),
}
SAME_SOFTWARE: Checks = {
    "compilation": varies(lambda record: bool(record.effective.compile)),
    "use of micro-batches": varies(_accumulates),
}


# A record without one of these cannot show that it did the same work as another.
EVIDENCE: dict[str, Callable[[Record], object]] = {
    "sample order": lambda record: record.hashes.order,
    "global batch": lambda record: record.effective.global_batch,
    "untrained output": lambda record: record.probes.untrained_output,
    "precision": lambda record: record.effective.precision,
    "TF32": lambda record: record.effective.tf32_matmul,
}


def work_doubts(records: Sequence[Record], checks: Checks) -> Iterator[Doubt]:
    """How the records' work differs, and what cannot be checked."""
    for name in checks:
        known = [r for r in records if name not in EVIDENCE or EVIDENCE[name](r) is not None]
        if checks[name](known):
            yield Doubt(f"different {name}", f"different {name}", False)
        elif missing := len(records) - len(known):
            note = f"the {name} was not checked in {counted(missing, 'run')}"
            yield Doubt(f"unchecked {name}", note, None)


def software_doubts(records: Sequence[Record], checks: Checks) -> Iterator[Doubt]:
    for name in differing(records, checks):
        yield Doubt(f"different {name}", f"different {name}")
    if libraries := _differing_libraries(records):
        yield Doubt("different libraries", f"different versions of {', '.join(libraries)}")
    environments = [record.environment or {} for record in records]
    names = sorted({name for each in environments for name in each})
    if names := [name for name in names if len({each.get(name) for each in environments}) > 1]:
        how = (
            "unrecorded or different"
            if any(r.environment is None for r in records)
            else "different"
        )
        yield Doubt(f"{how} environment", f"{how} {', '.join(names)}")


def differing(records: Sequence[Record], checks: Checks) -> list[str]:
    return [name for name, differ in checks.items() if differ(records)]


def _differing_libraries(records: Iterable[Record]) -> list[str]:
    """Name the libraries whose versions differ. For timetrial's own, the protocol counts."""
    versions = defaultdict[str, dict[str, None]](dict)
    for record in records:
        for name, version in record.libraries.items():
            versions[name][version] = None
    versions.pop("timetrial", None)
    return [f"{name} ({', '.join(found)})" for name, found in versions.items() if len(found) > 1]


def quality_gap(runs: Sequence[Record], base: Sequence[Record]) -> tuple[float, float] | None:
    """The two mean qualities, if they are further apart than the repeats can explain."""
    sides = [
        [r.quality.value for r in side if r.quality.value is not None] for side in (runs, base)
    ]
    if not all(sides) or runs[0].reached is not None:  # those stop at their target
        return None
    mine, theirs = map(fmean, sides)
    gap = abs(mine - theirs)
    if gap <= max(max(side) - min(side) for side in sides):
        return None
    if all(len(set(side)) > 1 for side in sides):
        return (mine, theirs) if means_differ(*sides) else None
    # On a CPU, repeats are equal to the last bit, and say nothing of how much a rounding changes.
    middle, quality = (mine + theirs) / 2, runs[0].quality
    chance = PERPLEXITY_TOLERANCE * middle
    if METRICS[quality.metric].is_fraction:
        samples = quality.samples or runs[0].dataset.splits["val"].samples
        chance = 1.96 * math.sqrt(2 * middle * (1 - middle) / samples)
    return (mine, theirs) if gap > chance else None
