"""A speedup as a clause that says no more than its verdict allows."""

from typing import Any

import pandas as pd

from timetrial.common.shares import percentage
from timetrial.publish.text.wording import interval, ratio


def claim(row: Any, before: str, after: str, digits: int = 3) -> str:
    """Without a verdict, the interval comes before the estimate."""
    value = ratio(row, digits=digits)
    ends = interval(row, digits)
    if pd.isna(row.ci_low):
        return f"Inconclusive: {before} {value} {after} (too few runs for an interval)"
    if row.verdict == "inconclusive":
        return f"Inconclusive: {before} {ends} {after} (95% interval; the estimate is {value})"
    equal = ""
    if row.verdict == "equivalent":
        equal = f"they are equivalent within {percentage(row.margin)}"
        if row.ci_low > 1 or row.ci_high < 1:
            equal = f"it is surely {'faster' if row.ci_low > 1 else 'slower'}, but {equal}"
        equal = f", so {equal}"
    return f"{before} {value} {after} (95% interval {ends}{equal})"
