"""All that is known about the records of earlier releases, which must still open and count.

Only today's way of measuring runs. These functions say how an older record was measured, so that
runs that were measured differently are never averaged.
"""

import json
import math
import os
import re
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Literal

from timetrial.common.secrets import HIDDEN, HOLDER, is_secret, public_variables
from timetrial.records.format import Record
from timetrial.records.protocol import RULES, SECONDS_WORTH_SAVING, TIMING
from timetrial.study.command import HELD_SECRET, Command
from timetrial.study.recipe import Recipe
from timetrial.study.settings import Dataset, Target
from timetrial.study.spec import fingerprint
from timetrial.study.workload import Workload

# What a record lacks, a later release may have noted in a file beside it.
IMPORTS = ".imports"
VARIABLES = ".variables"
# The first release wrote no protocol, but a hash of its source text for each of its five tasks.
FIRST_CODE = ("e90b0890dc58", "fbf12381b961", "4b7f993b8ce9", "70990814b488", "cfa962d7f2c3")
# The first two releases told secrets by their names alone, and so hid MAX_TOKEN_LENGTH.
TAKEN_FOR_SECRET = re.compile(
    r"TOKEN(?!S|IZ|IS)|SECRET|PASSW|CREDENTIAL|APIKEY|(^|[_-])(KEY|AUTH|PASS|PAT)($|[_-])", re.I
)
COUNTS_TOLERANCE = 0.02
CONTRADICTION = 0.1  # between a count of samples and of steps; short batches seldom explain more

TotalClock = Literal["without the last checkpoint", "with it", "unknown"]


def complete(record: Record, path: Path) -> None:
    """Add what an older record leaves out, as it is read."""
    if record.protocol is None and record.hashes.code in FIRST_CODE:
        record.protocol = 1
    if record.imports is None and path.with_suffix(IMPORTS).exists():
        record.imports = dict(json.loads(path.with_suffix(IMPORTS).read_bytes()))
    if path.with_suffix(VARIABLES).exists():
        record.noted_variables = dict(json.loads(path.with_suffix(VARIABLES).read_bytes()))


# Which study a record belongs to.


def may_have_another_fingerprint(record: Record, recipe: Recipe) -> bool:
    is_before_writes = bool(record.script and not record.script.writes)
    return is_before_writes or bool(recipe.env and not record.variable_rules)


def fingerprint_then(
    record: Record, workload: Workload | Command, target: Target, recipe: Recipe, dataset: Dataset
) -> str:
    """The fingerprint that the record's release gave these settings.

    A command's held its secrets, and no `writes`. So such a record counts under either setting.
    """
    variables = None
    if not record.variable_rules:
        kept = {name: v for name, v in recipe.env.items() if not TAKEN_FOR_SECRET.search(name)}
        variables = {
            name: os.environ.get(value[1:], value) if value.startswith(f"${HOLDER}") else value
            for name, value in kept.items()
        }
    words = None
    if isinstance(workload, Command):
        workload = workload.model_copy(update={"writes": "private"})
        words = [
            re.sub(HELD_SECRET, lambda found: os.environ.get(found[1], ""), word)
            for word in workload.words
        ]
    return fingerprint(workload, target, recipe, dataset, record.purpose, variables, words)


def has_the_variables(record: Record, recipe: Recipe) -> bool:
    """Compare those that the record's release left out of the fingerprint."""
    if record.variable_rules:
        return True
    then = _recorded_variables(record)
    now = public_variables(recipe.env)
    for name in then | now:
        if not TAKEN_FOR_SECRET.search(name) or is_secret(name, recipe.env.get(name)):
            continue
        if name not in then or name not in now or then[name] not in (HIDDEN, now[name]):
            return False
    return True


def unchecked_settings(record: Record) -> list[str]:
    """What may have changed since the run, with no trace in its record."""
    unchecked = []
    if not record.variable_rules:
        hidden = [name for name, value in _recorded_variables(record).items() if value == HIDDEN]
        unchecked += [name for name in hidden if not is_secret(name)]
    if record.imports is None and ".py:" in record.settings["workload"].get("model", ""):
        unchecked.append("the files that its model imports")
    return unchecked


def _recorded_variables(record: Record) -> dict[str, str]:
    return record.settings["recipe"].get("env", {}) | (record.noted_variables or {})


# Which records were measured alike.


def measured_alike(records: Sequence[Record]) -> list[list[Record]]:
    """One cell's records under each edition of the rules and of timing, the newest first.

    Those whose samples were counted in an older way, with another result, are left out.
    """
    if checked := [record for record in records if _counting(record)]:
        last = max(checked, key=lambda record: (_counting(record), record.started))
        records = [record for record in records if counted_alike(record, last)]
    editions = sorted({record.rules for record in records if record.rules}, reverse=True)
    ways = sorted({way for record in records if (way := timing_of(record))}, reverse=True)
    groups = (
        [r for r in records if r.rules in (edition, None) and timing_of(r) in (way, None)]
        for edition, way in product(editions or [0], ways or [0])
    )
    return [group for group in groups if group] or [[]]


def timing_of(record: Record) -> int | None:
    """The edition of the way in which its steps were timed. None if all editions agree on it."""
    effective = record.effective
    has_workers = effective.input == "files" and effective.loader_workers
    has_steps = record.script and not record.is_timed_whole
    has_masks = effective.trainable_parameters and effective.device != "cpu"  # they were once read
    if record.status == "ok" and (has_workers or has_steps or has_masks):
        return effective.timing or 1
    return None


def is_of_an_older_edition(records: Sequence[Record]) -> bool:
    return bool(older_rules(records)) or any((timing_of(r) or TIMING) < TIMING for r in records)


def older_rules(records: Sequence[Record]) -> int | None:
    """The edition of the rules that these records followed, unless it is today's."""
    return min((r.rules for r in records if r.rules and r.rules < RULES), default=None)


def total_clock(run: Record) -> TotalClock | None:
    """Whether its total time has the checkpoint that a long run saves at its end, if it saved one.

    The third edition took that off the clock. Its release noted no edition under `stock`, where a
    run followed that of its neighbours.
    """
    is_long = (run.clocks.train or 0) > SECONDS_WORTH_SAVING
    if run.script or not is_long or run.purpose.forecast:
        return None
    if (run.effective.rules or 0) >= 3:
        return "without the last checkpoint"
    is_tuned = run.settings["recipe"].get("base") == "tuned"
    return "with it" if is_tuned or not run.variable_rules else "unknown"


def may_mix_total_clocks(runs: Sequence[Record], oldest_rules: int | None) -> bool:
    """`oldest_rules` are those of the whole study, which an unknown run may have followed."""
    clocks = [clock for clock in map(total_clock, runs) if clock]
    may_be_either = "unknown" in clocks and (oldest_rules or RULES) < 3
    return len(set(clocks)) > 1 or (may_be_either and len(clocks) > 1)


def with_one_total_clock(runs: Sequence[Record]) -> list[Record]:
    """The runs whose total time covers the same as that of the newest long one."""
    clocks = [clock for run in sorted(runs, key=lambda r: r.started) if (clock := total_clock(run))]
    return [run for run in runs if total_clock(run) in (None, *clocks[-1:])]


# How a command's samples were counted. The first way looked at one DataLoader alone.


def counted_alike(one: Record, other: Record) -> bool:
    """False if two runs of a command were counted in different ways, and with different results."""
    ways = _counting(one), _counting(other)
    if None in ways or ways[0] == ways[1]:
        return True
    batches = [(run.samples or 0) / (run.effective.steps or 1) for run in (one, other)]
    shares = [
        batches[0] / (one.effective.processes or 1),
        batches[1] / (other.effective.processes or 1),
    ]
    return any(math.isclose(*pair, rel_tol=COUNTS_TOLERANCE) for pair in (batches, shares))


def _counting(record: Record) -> tuple[int, bool, str] | None:
    """The edition, whether the count is sure, and its source. None if no samples were counted."""
    script = record.script
    if not script or script.samples_from in (None, "steps"):
        return None
    return script.counting or 1, not script.uncertainty, str(script.samples_from)


def first_count_against(run: Record) -> Literal["loader", "steps"] | None:
    """What contradicts a count that was made in the first way, which checked nothing."""
    used = run.effective.global_batch
    if not run.script or run.script.counting or not used:
        return None
    if run.script.loader_batch and run.script.loader_batch != used:
        return "loader"
    expected = (run.effective.steps or 0) * used
    is_off = expected and run.samples and abs(run.samples - expected) >= CONTRADICTION * expected
    return "steps" if is_off else None


def have_one_model_size(runs: Sequence[Record]) -> bool:
    """Whether their sizes can be compared. The first way saw only one optimiser's weights."""
    return len({bool(run.script.counting) for run in runs if run.script}) <= 1


# How FLOPs were counted, and a model's family.


def with_best_flops(runs: Sequence[Record]) -> list[Record]:
    """The runs whose FLOPs were counted under the newest rules among them."""
    newest = max(run.probes.flop_rules or 1 for run in runs)
    return [run for run in runs if (run.probes.flop_rules or 1) == newest]


def counted_recomputation(run: Record) -> bool:
    has_flops = run.effective.activation_checkpointing and run.probes.backward_flops_per_sample
    return bool(has_flops) and not run.probes.flop_rules


def has_a_low_peak(run: Record) -> bool:
    """Whether MKL alone measured it, which on AMD with AVX-512 has half the rate of oneDNN."""
    is_fp32_on_a_cpu = (run.effective.device, run.effective.precision) == ("cpu", "fp32")
    is_wide = (run.hardware.instruction_set or "").startswith("AVX512")
    is_early = (run.probes.flop_rules or 1) < 3
    return is_fp32_on_a_cpu and is_wide and is_early and "AMD" in run.hardware.cpu


def family_of(run: Record, workload: Workload | Command) -> str | None:
    """The first release called every model a CNN that it did not take for a Transformer."""
    has_pixels = isinstance(workload, Workload) and workload.modality.has_pixels
    return run.effective.family if run.effective.family != "CNN" or has_pixels else None
