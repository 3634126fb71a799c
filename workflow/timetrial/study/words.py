"""Small pieces of English that messages share."""

from collections.abc import Iterable


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(names: Iterable[str], most: int) -> str:
    distinct = list(dict.fromkeys(names))
    text = ", ".join(distinct[:most])
    return text if len(distinct) <= most else f"{text} and {len(distinct) - most} more"
