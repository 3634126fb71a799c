"""What a ratio compares: two targets or, in a study with one target, two recipes."""

from typing import Any

import pandas as pd


def between_recipes(row: Any) -> bool:
    return getattr(row, "baseline_recipe", "") not in ("", row.recipe)


def is_baseline(row: Any) -> bool:
    return bool(row.target == row.baseline) and not between_recipes(row)


def as_contenders(ratios: pd.DataFrame, *others: pd.DataFrame) -> list[pd.DataFrame]:
    """Put what is compared into `target` and `baseline`, so that one wording serves both cases."""
    if not any(map(between_recipes, ratios.itertuples())):
        return [ratios, *others]
    ratios = ratios.assign(baseline=ratios.baseline_recipe, baseline_recipe="")
    return [frame.assign(target=frame.recipe, recipe="") for frame in (ratios, *others)]
