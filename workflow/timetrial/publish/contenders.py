"""What a ratio compares: two targets or, in a study with one target, two recipes."""

from typing import Any

import pandas as pd

MEAN = "geometric mean"  # in place of a workload's name
OF_A_REFERENCE = ("hardware", "devices", "global_batch", "samples_per_second")


def between_recipes(row: Any) -> bool:
    return getattr(row, "baseline_recipe", "") not in ("", row.recipe)


def is_baseline(row: Any) -> bool:
    return bool(row.target == row.baseline) and not between_recipes(row)


def is_alone(table: pd.DataFrame) -> bool:
    """Whether the table has one target and one recipe, and so nothing to compare them with."""
    return table.target.nunique() == table.recipe.nunique() == 1


def as_contenders(ratios: pd.DataFrame, *others: pd.DataFrame) -> list[pd.DataFrame]:
    """Put what is compared into `target` and `baseline`, so that one wording serves both cases."""
    if not any(map(between_recipes, ratios.itertuples())):
        return [ratios, *others]
    ratios = ratios.assign(baseline=ratios.baseline_recipe, baseline_recipe="")
    return [frame.assign(target=frame.recipe, recipe="") for frame in (ratios, *others)]


def with_references(scaling: pd.DataFrame) -> pd.DataFrame:
    """Put a row for each reference, such as one GPU, before the rows that scale from it."""
    parts = [scaling[:0]]
    for _, rows in scaling.groupby(["workload", "recipe", "reference"], sort=False):
        if rows.efficiency.notna().any():
            first = rows.dropna(subset="efficiency").head(1)
            own = {name: first[f"reference_{name}"] for name in OF_A_REFERENCE}
            own |= {"target": first.reference, "speedup": 1.0, "efficiency": 1.0, "cell": ""}
            same = ["workload", "recipe", "scaling", "device_kind", *first.filter(like="reference")]
            texts = dict.fromkeys(["note", "doubts", "own_doubts", "comparable", "basis"], "")
            parts.append(first[same].assign(**own, **texts))
        parts.append(rows)
    return pd.concat(parts, ignore_index=True)


def mean_rows(speedup: pd.DataFrame, averages: pd.DataFrame) -> pd.DataFrame:
    """The rows of overall.csv, or the tasks' of groups.csv, in the form of the speedup table."""
    keys = ["task", "recipe", "target"]
    if "by" in averages:
        averages = averages[averages.by == "task"].rename(columns={"group": "task"})
    else:
        speedup = speedup.assign(task="")
        averages = averages.assign(task="")
    rows = speedup[[*keys, "baseline", "baseline_recipe"]].drop_duplicates()
    rows = rows.merge(averages.drop(columns=["baseline", "baseline_recipe"]), "left", keys)
    texts = dict.fromkeys(rows.select_dtypes(exclude="number"), "")
    rows = rows.fillna(texts | {"repeats": 0}).assign(workload=MEAN, division="")
    is_one = pd.Series(map(is_baseline, rows.itertuples()), dtype=bool)
    has_mean = rows.groupby("task").speedup.transform("count") > 0
    return rows.assign(speedup=rows.speedup.mask(is_one & has_mean, 1))
