"""The tables as the study's `show` asks for them: with its labels, in its order."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from timetrial.analysis.tables import read_table

NAMING_COLUMNS = {
    "workload": ("workload", "baseline_workload"),
    "target": ("target", "baseline", "reference"),
    "recipe": ("recipe", "baseline_recipe"),
}
CELL = ("workload", "target", "recipe")
BY_SWEEP = ("sweep", "best")  # the tables whose `workload` is a whole sweep

Read = Callable[[str], pd.DataFrame]  # gives the table of that name


def shown_table(results: str | Path, name: str, *, whole: bool = False) -> pd.DataFrame:
    """Read a table with `show` applied, and add `cell`, each row's unlabelled names.

    With `whole`, the rows that `show` leaves out are kept, and come last.
    """
    table = read_table(results, name)
    labels = read_table(results, "labels")
    if set(CELL) <= set(table):
        cells = table.assign(workload=table.get("point_workload", table.workload))
        table["cell"] = ["/".join(names) for names in cells[list(CELL)].values]
    if name in BY_SWEEP:
        labels = labels[labels.kind != "workload"].replace({"kind": {"sweep": "workload"}})
    for kind in ("target", "workload"):
        places = labels[labels.kind == kind].set_index("name").place.astype(float)
        if kind in table and places.tolist() != list(range(1, len(places) + 1)):
            table = table.assign(place=table[kind].map({"": 0, **places}).astype(float))
            table = table if whole else table.dropna(subset="place")
            table = table.sort_values("place", kind="stable").drop(columns="place")
            if kind == "target" and "workload" in table:
                table = _in_order_of(table, labels.name[labels.kind == "workload"])
    for kind, columns in NAMING_COLUMNS.items():
        label_of = labels[labels.kind == kind].set_index("name").label.to_dict()
        for column in set(columns) & set(table):
            table[column] = [label_of.get(each, each) for each in table[column]]
    return table.reset_index(drop=True)


def once_each(rows: pd.DataFrame) -> pd.DataFrame:
    """Keep the first row of each sweep, so that a sum or an average counts it as one workload."""
    return rows[(rows.sweep == "") | ~rows.sweep.duplicated()]


def _in_order_of(table: pd.DataFrame, workloads: pd.Series) -> pd.DataFrame:
    places = {name: place for place, name in enumerate(["", *workloads])}
    return table.sort_values("workload", key=lambda names: names.map(places), kind="stable")
