"""What the timed steps of a command cover, in words."""

import pandas as pd

from timetrial.common.messages import listed
from timetrial.study.command import COMMAND

MOST_NAMED = 2


def coverage_sentences(speedup: pd.DataFrame) -> list[str]:
    """One sentence on all of a study's commands, or none."""
    rows = speedup[(speedup.task == COMMAND) & speedup.timed_steps.notna()]
    by_name = dict(list(rows.groupby(rows.sweep.mask(rows.sweep == "", rows.workload), sort=False)))
    if len(by_name) == 1 and speedup.task.nunique() == 1:
        return [f"The timing covers {coverage(rows)}."]
    parts = [f"of {name} covers {coverage(each)}" for name, each in by_name.items()]
    if len(parts) > MOST_NAMED:
        return [f"The timing of {listed(by_name, MOST_NAMED)} covers {coverage(rows)}."]
    return [f"The timing {'; that '.join(parts)}."] if parts else []


def coverage(rows: pd.DataFrame) -> str:
    """From the columns `timed_steps`, `epoch_steps` and `epoch_end_seconds`."""
    rows = rows.reindex(columns=["timed_steps", "epoch_steps", "epoch_end_seconds"]).astype(float)
    steps = f"{_range(rows.timed_steps)} steps"
    if rows.epoch_steps.notna().all():
        is_part = (rows.timed_steps < rows.epoch_steps).all()
        steps += f" {'of an epoch' if is_part else 'in epochs'} of {_range(rows.epoch_steps)}"
    ends = rows.epoch_end_seconds
    if ends.isna().all():
        return f"{steps}, with no epoch's end seen among them"
    where = "" if ends.notna().all() else " in some runs"
    return f"{steps}, and an epoch's end{where} ({_range(ends, digits=1)} s on average)"


def _range(values: pd.Series, digits: int = 0) -> str:
    ends = (f"{value:,.{digits}f}" for value in (values.min(), values.max()))
    return " to ".join(dict.fromkeys(ends))
