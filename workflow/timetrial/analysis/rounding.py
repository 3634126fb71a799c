"""The digits that a number is written with, the same in every table, figure and sentence."""

import math
from collections.abc import Callable
from typing import Any

import pandas as pd

MISSING = "–"
MOST_DECIMALS = 9


def number(value: Any) -> str:
    """Three significant digits, and never an exponent."""
    return MISSING if pd.isna(value) else _fixed(value, min(_decimals(value, 3), MOST_DECIMALS))


def times(ratio: Any) -> str:
    """Format a ratio that has no interval, such as one of published times."""
    return MISSING if pd.isna(ratio) else f"{_fixed(ratio, _most_decimals(ratio))}×"


def supported(
    value: Any, low: Any, high: Any, unit: str = "×", digits: int = 3
) -> Callable[..., str]:
    """Return a function that formats numbers to the first digit that the interval makes uncertain.

    That is the first digit of the interval's shorter side, or the second if the first is 1 or 2.
    A value gets at most `digits` significant digits, and two if it has no interval.
    """
    if pd.isna(value):
        return lambda *_: MISSING
    scale = 100 if unit == "%" else 1
    decimals = _decimals(value * scale, 2)
    if pd.notna(low):
        side = min(value - low, high - value) * scale
        decimals = _most_decimals(value * scale) if unit == "×" else _decimals(value * scale, 3)
        decimals += digits - 3
        if side > 0:
            decimals = min(decimals, _decimals(side, 2 if f"{side:e}"[0] in "12" else 1))
    decimals = 0 if unit == "%" else decimals

    def write(each: Any, fewest_digits: int = 1) -> str:
        if pd.isna(each):
            return MISSING
        fewest, most = (_decimals(each * scale, count) for count in (fewest_digits, digits))
        own = min(max(decimals, fewest), most)
        # Which side of 1 an end lies on decides whether there is a difference.
        while unit == "×" and each in (low, high) and round(each, own) == 1 != each and own < 4:
            own += 1
        return _fixed(each * scale, own) + unit

    return write


def _decimals(value: float, digits: int) -> int:
    rounded = float(f"{value:.{digits}g}")
    return digits - 1 - math.floor(math.log10(abs(rounded))) if rounded else 0


def _most_decimals(ratio: float) -> int:
    return 2 if 0.1 <= ratio < 1 else _decimals(ratio, 3)


def _fixed(value: float, decimals: int) -> str:
    return f"{round(value, decimals):,.{max(0, decimals)}f}"
