"""What the profiles show, in sentences: where a step's time goes, and where it was lost or won."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from timetrial.analysis.busy import LEAST_BUSY
from timetrial.analysis.rounding import number
from timetrial.publish.text import doubts
from timetrial.publish.text.wording import capitalised
from timetrial.traces import kinds

CELL = ["workload", "target", "recipe"]
PAIR = [*CELL, "baseline_workload", "baseline", "baseline_recipe"]
MOST_NAMED = 3
MOSTLY = 0.7  # of the difference
WORTH_NAMING = 0.1
WORTH_A_CEILING = 0.2  # of a step
WITHOUT = {
    kinds.WAITING_FOR_INPUT: "With free input",
    kinds.IDLE_FOR_INPUT: "With free input",
    kinds.PAUSES: "Without its pauses",
    kinds.EPOCH_END: "Without its epochs' ends",
}
PLACES = {
    kinds.WAITING_FOR_INPUT: "in the wait for input",
    kinds.PAUSES: "in pauses",
    kinds.EPOCH_END: "in the ends of epochs",
    kinds.WAITING_FOR_OTHERS: "in the wait for communication",
    kinds.OTHER_PYTHON: "in Python, outside any operator",
    kinds.IDLE_FOR_INPUT: "in the GPU's wait for input",
    kinds.IDLE_IN_OPERATORS: "in the GPU's wait for the host to launch kernels",
    kinds.IDLE_IN_PYTHON: "in the GPU's wait for the host's Python",
}


def profile_sentences(operators: pd.DataFrame, profiles: pd.DataFrame) -> list[str]:
    """One for each pair that differs, and one for each other cell that has something to say."""
    several = profiles.recipe.nunique() > 1
    sentences = []
    covered = set()
    for _, rows in operators.groupby(PAIR, sort=False):
        first = rows.iloc[0]
        covered |= {tuple(first[CELL]), tuple(first[PAIR[3:]])}
        name, base = pair_names(first, several)
        text = " ".join([*difference_sentences(rows, "this side", base), *overheads(first)])
        sentences.append(f"{name}, against {base}: {text}{doubts.as_sentence(first.doubts)}")
    for cell, rows in profiles.groupby(CELL, sort=False):
        if cell not in covered:
            sentences.append(f"{_cell_name(rows.iloc[0], several)}: {_own_step(rows)}")
    return sentences


def pair_names(row: Any, names_recipe: bool = False) -> tuple[str, str]:
    """A side of a row of operators.csv, and what sets its baseline apart."""
    name = _cell_name(row, names_recipe or row.recipe != row.baseline_recipe)
    if row.baseline_workload != row.workload:
        return name, row.baseline_workload
    return name, row.baseline if row.baseline != row.target else row.baseline_recipe


def _cell_name(row: Any, names_recipe: bool) -> str:
    return f"{row.workload} on {row.target}" + (f" ({row.recipe})" if names_recipe else "")


def difference_sentences(rows: pd.DataFrame, name: str, base: str) -> Iterator[str]:
    """For the rows of one pair."""
    first = rows.iloc[0]
    total = first.step_seconds - first.baseline_step_seconds
    parts = rows[rows.kind != kinds.REST]
    idle = parts[parts.kind == kinds.IDLE].difference.sum()
    busy = {name: first.device_busy, base: first.baseline_device_busy}
    is_host_bound = first.device_busy < LEAST_BUSY and first.baseline_device_busy < LEAST_BUSY
    step = "a step"
    if abs(first.get("scale", 1) - 1) > 0.01:
        step = f"the work of one step of {base}"
    if not total:
        yield "A step takes equally long."
    elif is_host_bound and idle / total > MOSTLY:
        way = "lost" if total > 0 else "gained"
        yield f"The {duration(abs(total))} that {step} {way} are the host's, and not the GPU's."
        largest = next(parts[parts.kind == kinds.IDLE].itertuples())
        yield f"The largest part is {_place(largest)}."
    else:
        yield from _largest_parts(rows, total, step)
    yield from _ceiling(rows, name)

    if is_host_bound:
        shares = (
            f"{first.device_busy:.0%} of a step, and {first.baseline_device_busy:.0%} on {base}"
        )
        yield f"The GPU is busy for only {shares}."
        yield "The host is the limit, so a faster GPU will not help."
        yield from _largest_kernel(parts[parts.kind != kinds.IDLE])
        return
    for side, share in busy.items():
        if share < LEAST_BUSY:
            yield _host_is_the_limit(share, f"On {side}, the")


def _largest_parts(rows: pd.DataFrame, total: float, step: str) -> Iterator[str]:
    """The largest parts of either sign, and what is left, so that the sentences add up."""
    parts = rows[rows.kind != kinds.REST].sort_values("difference", key=abs, ascending=False)
    least = WORTH_NAMING * abs(total)
    named = parts[parts.difference.abs() >= least].head(MOST_NAMED)
    found = [f"{_change(row.difference)} {_place(row)}" for row in named.itertuples()]
    if abs(smaller := parts.difference.sum() - named.difference.sum()) >= least:
        found.append(
            f"{_change(smaller)} in {'the other' if found else 'many small'} parts together"
        )
    yield f"{capitalised(step)} takes {_change(total)}" + (f": {_joined(found)}." if found else ".")
    if abs(rest := total - parts.difference.sum()) >= least:
        kind = "loss" if rest > 0 else "gain"
        yield f"A further {kind} of {duration(abs(rest))} is unexplained by the profiles."


def _change(seconds: float) -> str:
    return f"{duration(abs(seconds))} {'more' if seconds > 0 else 'less'}"


def _ceiling(rows: pd.DataFrame, name: str) -> Iterator[str]:
    """The gain if the largest of the waits and pauses cost nothing."""
    for row in rows[rows.operator.isin(WITHOUT)].nlargest(1, "seconds_per_step").itertuples():
        left = max(1 - row.seconds_per_step / row.step_seconds, 0.001)
        if left <= 1 - WORTH_A_CEILING:
            yield f"{WITHOUT[row.operator]}, {name} could train up to {1 / left:,.1f}× as fast."


def _largest_kernel(kernels: pd.DataFrame) -> Iterator[str]:
    largest_first = kernels.sort_values("difference", key=abs, ascending=False)
    for row in largest_first.head(1).itertuples():
        times = (
            f"{duration(row.seconds_per_step)} against {duration(row.baseline_seconds_per_step)}"
        )
        yield f"Among the kernels, the largest difference is {_place(row)}: {times}."


def _place(row: Any) -> str:
    """A part of a step, as the end of a sentence."""
    if row.operator in PLACES:
        return PLACES[row.operator] + (f" (mostly {row.module})" if row.module else "")
    details = []
    says_its_kind = row.operator.startswith((row.kind, "(")) or row.operator.endswith(
        f"{row.kind})"
    )
    if row.kind != kinds.OTHER and not says_its_kind:
        details.append(row.kind)
    if row.module:
        details.append(f"mostly in {row.module}")
    return f"in {row.operator}" + (f" ({', '.join(details)})" if details else "")


def _host_is_the_limit(busy: float, opening: str = "The") -> str:
    return (
        f"{opening} GPU is busy for only {busy:.0%} of a step. The host is the limit there, so a "
        "faster GPU will not help."
    )


def overheads(row: Any) -> list[str]:
    """A sentence on the profiler's cost, if that is large."""
    theirs = row.get("baseline_overhead")
    if not any(abs(each or 0) >= WORTH_NAMING for each in (row.overhead, theirs)):
        return []
    base = f", and the baseline's by {theirs:+.0%}" if pd.notna(theirs) else ""
    mine = f"{row.overhead:+.0%}" if pd.notna(row.overhead) else "an unknown share"
    return [f"Profiling changed a step's time by {mine}{base}, so these parts are rough."]


def _own_step(rows: pd.DataFrame) -> str:
    first = rows.iloc[0]
    if not first.operator:
        return f"{first.note}."
    parts = rows[rows.kind != kinds.REST].head(MOST_NAMED)
    shares = _joined([f"{row.share:.0%} {_place(row)}" for row in parts.itertuples()])
    sentences = [f"A step takes {number(1000 * first.step_seconds)} ms, with {shares}."]
    sentences += _ceiling(rows, "it")
    if first.device_busy < LEAST_BUSY:
        sentences.append(_host_is_the_limit(first.device_busy))
    sentences += overheads(first)
    return " ".join(sentences) + doubts.as_sentence(first.doubts)


def duration(seconds: float) -> str:
    """Two or three digits, in the unit that suits them."""
    unit, factor = unit_for(seconds)
    value = seconds * factor
    return f"{value:,.{1 if value < 10 else 0}f} {unit}"


def unit_for(seconds: float) -> tuple[str, float]:
    """A unit, and how many of it make a second."""
    if seconds >= 1:
        return "s", 1
    return ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)


def _joined(texts: list[str]) -> str:
    return texts[0] if len(texts) == 1 else f"{', '.join(texts[:-1])}, and {texts[-1]}"
