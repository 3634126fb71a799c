"""Records to CSV tables, and back to frames."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pandas as pd

from timetrial.analysis.columns import column_types
from timetrial.analysis.gains import gain_rows
from timetrial.analysis.speedups import Row, group_rows, overall_rows, speedup_rows, word
from timetrial.study.files import write_atomically
from timetrial.study.plan import matching_records
from timetrial.study.record import Record
from timetrial.study.settings import Study


def build_tables(study: Study, records: Iterable[Record]) -> dict[str, pd.DataFrame]:
    cells = matching_records(study, records)
    runs = [r for cell in cells.values() for r in sorted(cell, key=lambda r: (r.repeat, r.started))]
    rows = {
        "runs": map(_run_row, runs),
        "speedup": speedup_rows(study, cells),
        "overall": overall_rows(study, cells),
        "groups": group_rows(study, cells),
        "gains": gain_rows(study, cells),
        "datasets": _dataset_rows(runs),
        "systems": _system_rows(runs),
        "curves": _curve_rows(runs),
    }
    return {name: _frame(name, table) for name, table in rows.items()}


def write_tables(tables: dict[str, pd.DataFrame], results: Path) -> None:
    for name, table in tables.items():
        text = table.to_csv(index=False, float_format="%.10g", lineterminator="\n")
        write_atomically(results / "tables" / f"{name}.csv", text)


def read_table(results: str | Path, name: str) -> pd.DataFrame:
    """Names stay text, even a target called `4090` or `NA`. Empty text is "", not NaN."""
    types = column_types(name)
    empty_numbers = {column: [""] for column, kind in types.items() if kind != "str"}
    path = Path(results) / "tables" / f"{name}.csv"
    return pd.read_csv(path, dtype=types, keep_default_na=False, na_values=empty_numbers)


def _frame(name: str, rows: Iterable[Row]) -> pd.DataFrame:
    types = column_types(name)
    frame = pd.DataFrame(list(rows), columns=list(types), dtype=object)
    texts = [column for column, kind in types.items() if kind == "str"]
    frame[texts] = frame[texts].fillna("")
    return frame.astype(types)


def _run_row(record: Record) -> Row:
    workload, clocks, effective = record.settings["workload"], record.clocks, record.effective
    return {
        **record.model_dump(include=set(column_types("runs")) - {"dataset", "quality"}),
        **{key: workload[key] for key in ("task", "model", "dataset")},
        **{f"{name}_seconds": seconds for name, seconds in clocks},
        "samples_per_second": record.samples_per_second,
        "first_loss": next(iter(record.losses.first), None),
        "last_loss": record.losses.last,
        "quality_metric": record.quality.metric,
        "quality": record.quality.value,
        "ap50": record.quality.scores.get("ap50"),
        **{key: effective.get(key) for key in ("precision", "input", "data_in", "micro_batch")},
        "compile": word(effective["compile"]) if "compile" in effective else None,
    }


def _dataset_rows(runs: Sequence[Record]) -> Iterator[Row]:
    """As the newest run of each dataset found it."""
    keys = [(run.settings["workload"]["dataset"], run.dataset.annotation) for run in runs]
    by_age = sorted(zip(keys, runs, strict=True), key=lambda pair: pair[1].started)
    newest = {key: run.dataset for key, run in by_age}
    for key in dict.fromkeys(keys):
        facts = newest[key]
        for split, counts in facts.splits.items():
            note = " ".join(facts.notes)
            yield {"dataset": key[0], "split": split, "note": note, **dict(facts), **dict(counts)}


def _system_rows(runs: Sequence[Record]) -> Iterator[Row]:
    systems: dict[str, Row] = {}
    for run in runs:
        row = {
            "target": run.target,
            "recipe": run.recipe,
            "gpu": ", ".join(dict.fromkeys(run.hardware.gpus)),
            "cpu": run.hardware.cpu,
            "arch": run.hardware.arch,
            "memory_gib": round(run.hardware.memory_bytes / 2**30),
            "torch": run.libraries.get("torch"),
            **{
                key: run.effective.get(key)
                for key in ("device", "processes", "threads", "precision")
            },
        }
        systems.setdefault(str(row), row | {"runs": 0})["runs"] += 1
    return iter(systems.values())


def _curve_rows(runs: Sequence[Record]) -> Iterator[Row]:
    for run in runs:
        names = run.model_dump(include={"run_id", "workload", "target", "recipe"})
        curve = run.losses.curve_steps, run.losses.curve_seconds, run.losses.curve_losses
        for step, seconds, loss in zip(*curve, strict=True):
            yield names | {"step": step, "seconds": seconds, "loss": loss}
