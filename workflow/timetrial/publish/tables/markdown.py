"""Tables and text as GitHub's Markdown."""

import re

import pandas as pd

from timetrial.publish.tables.readable import is_numeric


def escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|~$&#@]|:(?=//))", r"\\\1", " ".join(text.split()))


def table(frame: pd.DataFrame, caption: str) -> str:
    if frame.empty:
        return "This study has no such results.\n"
    header, *rows = ([*map(escaped, row)] for row in [frame.columns, *frame.values])
    rule = ["--:" if is_numeric(column) else "---" for column in frame]
    lines = (f"| {' | '.join(cells)} |\n" for cells in [header, rule, *rows])
    return f"{escaped(caption)}.\n\n{''.join(lines)}"
