"""Axes with readable ticks: a logarithmic one, and one for the values of a sweep."""

import math
from collections.abc import Iterable, Iterator, Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from timetrial.common.messages import shortened
from timetrial.publish.drawing.theme import characters, line_inches, text_scale

WIDEST_INTERVAL = 4  # two noisy runs can give an interval that would flatten every other row
TICKS_PER_INCH = 1.3
LONGEST_VALUE = 17


def interval_columns(column: str) -> tuple[str, str]:
    prefix = "ci" if column == "speedup" else column
    return f"{prefix}_low", f"{prefix}_high"


def log_axis(
    axes: Axes,
    values: Iterable[float],
    unit: str = "",
    intervals: pd.DataFrame | None = None,
    column: str = "speedup",
) -> None:
    """Make the x axis logarithmic, with room for the values and for the intervals of a column."""
    if intervals is not None:
        lower, upper = interval_columns(column)
        low = intervals[lower].clip(lower=intervals[column] / WIDEST_INTERVAL)
        high = intervals[upper].clip(upper=intervals[column] * WIDEST_INTERVAL)
        values = [*values, *low, *high]
    known = [value for value in values if pd.notna(value)] or [1.0]
    padding = max(1.08, (max(known) / min(known)) ** 0.05)
    low, high = min(known) / padding, max(known) * padding
    axes.set(xscale="log", xlim=(low, high))
    inches = axes.figure.bbox.width / axes.figure.dpi / len(axes.figure.axes)
    ticks = _ticks(low, high, max(2, int(TICKS_PER_INCH * inches / text_scale())))
    axes.set_xticks(ticks, [_brief(tick) + unit for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())


def value_axis(panels: Sequence[Axes], values: pd.Series, key: str = "") -> pd.Series:
    """Put a sweep's values on the x axis of each panel, and return the place of each.

    Positive numbers get a logarithmic axis. Other values stand side by side, in their order.
    """
    numbers = pd.to_numeric(values, errors="coerce")
    is_logarithmic = key != "revision" and bool((numbers > 0).all())
    places = numbers if is_logarithmic else values.map(list(values.unique()).index)
    ticks = sorted(set(zip(places, values, strict=True)))
    for axes in panels:
        inches = 0.75 * axes.figure.bbox.width / axes.figure.dpi / len(panels)
        if is_logarithmic:
            padding = max(1.1, (places.max() / places.min()) ** 0.07)
            axes.set(xscale="log", xlim=(places.min() / padding, places.max() * padding))
            kept = _apart(ticks, characters(inches))
            axes.set_xticks([place for place, _ in kept], [text for _, text in kept])
        else:
            axes.set(xlim=(-0.5, len(ticks) - 0.5))
            kept = ticks[:: math.ceil(len(ticks) * line_inches() / inches)]
            labels = [shortened(text, LONGEST_VALUE) for _, text in kept]
            is_crowded = len(kept) * (max(map(len, labels)) + 1) > characters(inches)
            axes.set_xticks([place for place, _ in kept], labels, rotation=90 if is_crowded else 0)
        axes.xaxis.set_minor_locator(NullLocator())
    return places


def _apart(ticks: list[tuple[float, str]], room: int) -> list[tuple[float, str]]:
    """The ticks of a logarithmic axis, so many characters wide, whose labels do not touch."""
    span = math.log(ticks[-1][0] / ticks[0][0]) or 1
    kept = ticks[:1]
    for place, text in ticks[1:]:
        gap = math.log(place / kept[-1][0]) / span * room
        if gap >= 0.7 * (len(text) + len(kept[-1][1])) + 1:
            kept.append((place, text))
    return kept


def _brief(value: float) -> str:
    return f"{value / 1000:,.10g}k" if value >= 10_000 else f"{value:,.10g}"


def _ticks(low: float, high: float, room: int) -> list[float]:
    """Choose as many round tick values as fit, and at least two so that the scale is readable."""
    choices = [ticks for ticks in _tick_choices(low, high) if len(ticks) > 1]
    sparse = choices[-1][:: math.ceil(len(choices[-1]) / room)]
    fitting = (ticks for ticks in choices if len(ticks) <= room)
    return next(fitting, sparse) if room > 2 else [choices[-1][0], choices[-1][-1]]


def _tick_choices(low: float, high: float) -> Iterator[list[float]]:
    """Round values between the limits, from the most to the fewest."""
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for steps in (
        [twentieths / 20 for twentieths in range(20, 200)],
        [tenths / 10 for tenths in range(10, 100)],
        (1, 1.1, 1.2, 1.3, 1.4, 1.6, 1.8, 2, 2.5, 3, 3.5, 4, 5, 6, 7, 8, 9),
        (1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 8),
        (1, 1.5, 2, 3, 5, 7),
        (1, 2, 5),
        (1, 3),
        (1,),
    ):
        ticks = (step * 10.0**power for power in powers for step in steps)
        yield [tick for tick in ticks if low <= tick <= high]
