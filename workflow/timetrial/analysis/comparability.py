"""Did two groups of runs do the same work, with the same software, to the same end?"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from statistics import fmean

from timetrial.analysis.doubts import Doubt
from timetrial.analysis.statistics import means_differ
from timetrial.common.messages import counted, listed
from timetrial.records.format import Record
from timetrial.records.older import have_one_model_size
from timetrial.study.recipe import Recipe
from timetrial.study.sweep import Point
from timetrial.study.tasks import METRICS

# Threads, DDP and instruction sets move the output by 4e-6 at most; another batch, by 0.026.
OUTPUT_TOLERANCE = 1e-3
PERPLEXITY_TOLERANCE = 0.1
MAIN_LIBRARIES = ("torch", "jax", "tensorflow", "python", "cuda", "cudnn", "rocm")  # named first
MOST_NAMED = 6
NEARLY_BUSY = 0.9

Check = Callable[[Sequence[Record]], bool]  # do these records differ?
Checks = dict[str, Check]


def varies(aspect: Callable[[Record], object]) -> Check:
    return lambda records: len({str(aspect(record)) for record in records}) > 1


def for_one_seed(check: Check) -> Check:
    """Apply a check within each seed, since time-to-quality repeats use different seeds."""

    def in_any_group(records: Sequence[Record]) -> bool:
        groups = defaultdict(list)
        for record in records:
            has_own_seed = record.reached is not None
            groups[record.repeat if has_own_seed else None].append(record)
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


def _only_some_are_graphed(records: Sequence[Record]) -> bool:
    """A graph would gain nothing on a GPU that is busy without one."""
    on_gpus = [record for record in records if record.effective.device != "cpu"]
    eager = [record for record in on_gpus if not record.effective.cuda_graph]
    return len(eager) < len(on_gpus) and any((r.device_busy or 0) < NEARLY_BUSY for r in eager)


SAME_BATCHES: Checks = {
    "sample order": for_one_seed(varies(lambda record: record.hashes.order)),
    "global batch": varies(lambda record: record.effective.global_batch),
    "packing": varies(
        lambda r: r.settings["workload"].get("packing") and r.amount and r.amount.padded
    ),
}
SAME_WORK: Checks = {
    "data": varies(lambda record: record.hashes.data),
    **SAME_BATCHES,
    "padding": varies(lambda record: record.effective.few_lengths),
    "pretrained weights": varies(lambda record: record.hashes.weights),
    "image size": varies(lambda record: record.effective.image_size),
    "untrained output": for_one_seed(_outputs_differ),
    "precision": varies(lambda r: (r.effective.precision, r.effective.weights_dtype or "fp32")),
    "TF32": varies(lambda r: (r.effective.tf32_matmul, r.effective.tf32_cudnn)),
    "rules of tuned": lambda records: len({record.rules for record in records} - {None}) > 1,
}
SAME_SOFTWARE: Checks = {
    "compilation": varies(lambda record: bool(record.effective.compile)),
    "use of CUDA graphs": _only_some_are_graphed,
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


def _seen_over_stated(record: Record) -> float | None:
    """The batch that was seen over the one that counts. Only `samples_per_step` parts the two."""
    script = record.script
    if not script or not (seen := script.loader_batch or script.model_batch):
        return None
    if script.samples_from != "samples_per_step":
        return 1
    return seen / (record.effective.global_batch or 1)


# A command's records show less. Each of these is compared among the records that have it.
OF_A_COMMAND: dict[str, Callable[[Record], object]] = {
    **{name: EVIDENCE[name] for name in ("global batch", "precision", "TF32")},
    "model size": lambda record: record.effective.parameters,
    "sample count": _seen_over_stated,
}
UNSEEN_WORK = "unseen work"
NOT_REBUILT = "not rebuilt"
UNCHECKED_COMMAND = Doubt("unchecked data", "a command's data cannot be checked", None)


def command_doubts(records: Sequence[Record], may_differ: Collection[str] = ()) -> Iterator[Doubt]:
    """How the work of a command's runs is seen to differ."""
    if not have_one_model_size(records):
        may_differ = [*may_differ, "model size"]
    for name, aspect in OF_A_COMMAND.items():
        if name not in may_differ and len(set(map(aspect, records)) - {None}) > 1:
            yield Doubt(f"different {name}", f"different {name}", False)
    if files := _with_several_values(record.imports or {} for record in records):
        yield Doubt("different files", f"different versions of {listed(files, MOST_NAMED)}", False)


def point_doubts(run: Record, base: Record, point: Point, other: Point) -> Iterator[Doubt]:
    """How two points of a command's sweep differ in ways that its user may not know of."""
    assert run.script and base.script
    swept = point.keys_unlike(other)
    if set(swept) <= {"command", "revision"}:
        for name, aspect in OF_A_COMMAND.items():
            sides = aspect(run), aspect(base)
            if name != "sample count" and None not in sides and sides[0] != sides[1]:
                note = f"different {name}: {sides[0]} against {sides[1]}"
                yield Doubt(f"different {name}", note, False)
    if files := _differently_unbuilt(run, base):
        note = f"the revisions differ in {listed(files, MOST_NAMED)}, which was not built again"
        yield Doubt(NOT_REBUILT, note, False, advice=" (set 'setup', or --setup)")
    if run.is_timed_whole or run.effective.global_batch != base.effective.global_batch:
        return
    is_seen = run.script.samples_from not in ("steps", "samples_per_step")
    has_tokens = is_seen and run.script.sequence_length and base.script.sequence_length
    for key in swept:
        note = f"a step counts the same whatever {key} is"
        if key in point.batch_keys and not is_seen:
            advice = f' (set the key samples_per_step: "{{{key}}}")'
            yield Doubt(UNSEEN_WORK, note, False, advice=advice)
        elif key in point.length_keys and not has_tokens:
            yield Doubt(UNSEEN_WORK, f"{note}, since its tokens could not be counted", False)


def _differently_unbuilt(run: Record, base: Record) -> list[str]:
    mine, theirs = ((each.git and each.git.unbuilt) or {} for each in (run, base))
    return sorted(name for name in mine | theirs if mine.get(name) != theirs.get(name))


def work_doubts(records: Sequence[Record], checks: Checks) -> Iterator[Doubt]:
    """How the records' work differs, and what cannot be checked."""
    for name in checks:
        known = [r for r in records if name not in EVIDENCE or EVIDENCE[name](r) is not None]
        if checks[name](known):
            yield Doubt(f"different {name}", f"different {name}", False)
        elif missing := len(records) - len(known):
            note = f"the {name} was not checked in {counted(missing, 'run')}"
            yield Doubt(f"unchecked {name}", note, None)


def software_doubts(
    records: Sequence[Record], checks: Checks, recipes: Sequence[Recipe] = ()
) -> Iterator[Doubt]:
    """How the software differs, apart from what the recipes that are compared set out to change."""
    for name in differing(records, checks):
        yield Doubt(f"different {name}", f"different {name}")
    versions = _with_several_values(map(_libraries, records))
    if versions and not any(recipe.python or "PYTHONPATH" in recipe.env for recipe in recipes):
        libraries = [f"{name} ({', '.join(versions[name])})" for name in _main_first(versions)]
        yield Doubt("different libraries", f"different versions of {listed(libraries, MOST_NAMED)}")
    environments = [record.environment or {} for record in records]
    chosen = {name for recipe in recipes for name in recipe.env}
    names = sorted({name for each in environments for name in each} - chosen)
    if names := [name for name in names if len({each.get(name) for each in environments}) > 1]:
        are_recorded = all(record.environment is not None for record in records)
        how = "different" if are_recorded else "unrecorded or different"
        yield Doubt(f"{how} environment", f"{how} {', '.join(names)}")


def differing(records: Sequence[Record], checks: Checks) -> list[str]:
    return [name for name, differ in checks.items() if differ(records)]


def precisions(runs: Sequence[Record], base: Sequence[Record]) -> list[str]:
    """How two recipes' arithmetic differs, as `precision (bf16 against fp32)`."""

    def of(run: Record) -> str | None:
        is_tf32 = run.effective.precision == "fp32" and run.effective.tf32_matmul
        return "TF32" if is_tf32 else run.effective.precision

    mine, theirs = (of(side[0]) for side in (runs, base))
    return [f"precision ({mine} against {theirs})"] if mine and theirs and mine != theirs else []


def differences(runs: Sequence[Record], base: Sequence[Record]) -> list[str]:
    """The libraries and variables that differ between two recipes, as `torch 2.9 against 2.8`."""
    sides = [[_libraries(run) | (run.environment or {}) for run in side] for side in (runs, base)]
    variables = {name for run in [*runs, *base] for name in run.environment or {}}
    found = []
    names = _main_first({name for side in sides for each in side for name in each})
    for name in sorted(names, key=lambda name: name not in {*MAIN_LIBRARIES, *variables}):
        absent = "unset" if name in variables else "not used"
        mine, theirs = (sorted({e[name] for e in side if name in e}) or [absent] for side in sides)
        if mine != theirs:
            found.append(f"{name} {' or '.join(mine)} against {' or '.join(theirs)}")
    return found


def _libraries(record: Record) -> dict[str, str]:
    """For timetrial's own version, the protocol counts."""
    return {name: version for name, version in record.libraries.items() if name != "timetrial"}


def _main_first(libraries: Collection[str]) -> list[str]:
    others = sorted(set(libraries) - set(MAIN_LIBRARIES))
    return [*(name for name in MAIN_LIBRARIES if name in libraries), *others]


def _with_several_values(mappings: Iterable[Mapping[str, str]]) -> dict[str, list[str]]:
    values = defaultdict[str, dict[str, None]](dict)
    for mapping in mappings:
        for name, value in mapping.items():
            values[name][value] = None
    return {name: list(found) for name, found in values.items() if len(found) > 1}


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
    middle = (mine + theirs) / 2
    quality = runs[0].quality
    chance = PERPLEXITY_TOLERANCE * middle
    if METRICS[quality.metric].is_fraction and middle < 1:  # a word error rate can pass 1
        samples = quality.samples or runs[0].samples_in("val")
        chance = 1.96 * math.sqrt(2 * middle * (1 - middle) / samples)
    return (mine, theirs) if gap > chance else None
