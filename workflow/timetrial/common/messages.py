"""Print a message, and the small pieces of English that messages share."""

import re
import sys
from collections.abc import Iterable

ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")  # a terminal's colours and cursor movements


def say(text: str) -> None:
    print(f"{text}\n", end="", file=sys.stderr, flush=True)  # in one piece, since threads speak too


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(names: Iterable[str], most: int) -> str:
    distinct = list(dict.fromkeys(names))
    text = ", ".join(distinct[:most])
    return text if len(distinct) <= most else f"{text} and {len(distinct) - most} more"


def shortened(text: str, most: int) -> str:
    """Cut text out of the middle, since similar names differ at one end or the other."""
    half = (most - 1) // 2
    return text if len(text) <= most else f"{text[:half]}…{text[half + 1 - most :]}"


def stated_total(after_a_step: str) -> int | None:
    """The number of steps that a line of progress gives after its own, as in `step 5/400`."""
    found = re.match(r" *(?:/|of) *(\d{1,3}(?:,\d{3})+|\d{1,15})(?![\d.]*[kM])", after_a_step)
    return int(found[1].replace(",", "")) if found else None
