"""A row's doubts as words for a sentence, and as a mark with its key for a figure."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from timetrial.common.messages import listed

UNLIKE = "†"
DOUBTED = "*"
MOST_IN_A_CAPTION = 4


def kinds(doubts: Iterable[str]) -> list[str]:
    """The distinct kinds in some cells of a `doubts` column."""
    return list(dict.fromkeys(kind for text in doubts for kind in text.split("; ") if kind))


def as_sentence(*doubts: str) -> str:
    """A sentence to append, with a space before it; or nothing."""
    found = kinds(doubts)
    return f" {'Doubts' if len(found) > 1 else 'Doubt'}: {', '.join(found)}." if found else ""


def likeness(row: Any) -> str:
    """A clause to append to a sentence about a ratio."""
    return {
        "true": "",
        "false": ", but the runs were not like for like",
        "": ", and it is unknown whether the runs were like for like",
    }[row.comparable]


def mark(doubts: str) -> str:
    """The sign for a number with these doubts, which is nothing if it has none."""
    return DOUBTED if doubts else ""


def ratio_mark(row: Any) -> str:
    return UNLIKE if row.comparable == "false" else mark(row.doubts)


def key(doubts: Iterable[str]) -> str:
    """The line of a caption that explains DOUBTED, with a line break before it; or nothing."""
    found = kinds(doubts)
    return f"\n{DOUBTED} in doubt: {listed(found, MOST_IN_A_CAPTION)}" if found else ""


def ratio_key(rows: pd.DataFrame) -> str:
    """The lines of a caption that explain both marks."""
    is_unlike = rows.comparable == "false"
    found = listed(kinds(rows.doubts[is_unlike]), MOST_IN_A_CAPTION)
    unlike = f"\n{UNLIKE} not like for like, and in doubt: {found}" if is_unlike.any() else ""
    return unlike + key(rows.doubts[~is_unlike])
