"""Results that others published. They have tables of their own, and enter none of our ratios."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from timetrial.analysis.external import graphcore, mlperf
from timetrial.analysis.external.typed_times import read_typed
from timetrial.common.errors import about
from timetrial.common.files import shown
from timetrial.study.settings import NO_RUNS, Study

Row = dict[str, Any]


def published_rows(study: Study) -> list[Row]:
    """A source that is not here is left out; `missing_sources` names it."""
    rows = graphcore.published_rows() if study.graphcore else []
    for name, source in study.published.items():
        if source.path.exists():
            with about(f"published.{name}.path: {shown(source.path)}: "):
                rows += [{"source": name} | row for row in _read(source.path)]
    return rows


def missing_sources(study: Study) -> dict[str, Path]:
    return {name: each.path for name, each in study.published.items() if not each.path.exists()}


def require_readable(study: Study) -> None:
    """Before any run. Only a report from the records alone may do without a source."""
    for name, source in study.published.items():
        with about(f"published.{name}.path: {shown(source.path)}: "):
            if source.path.is_dir():
                mlperf.logs_in(source.path)
            elif source.path.exists() or study.measure != (NO_RUNS,):
                read_typed(source.path)


def signature(study: Study) -> list[tuple[str, int, int]]:
    """Changes when a source does. A whole MLPerf round is too large to read in every call."""
    paths = [source.path for source in study.published.values()]
    files = [f for path in paths for f in (path, *path.rglob("*.txt"), *path.rglob("*.json"))]
    stats = {str(file): file.stat() for file in files if file.is_file()}
    return sorted((name, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items())


def comparison_rows(
    published: Sequence[Row], speedup: Sequence[Row], to_quality: Sequence[Row]
) -> Iterator[Row]:
    """Each typed time beside ours: the time to quality, where the workload has a target."""
    ours = {
        (row["workload"], row["target"], row["recipe"]): (row.get(column), kind)
        for rows, column, kind in [
            (speedup, "total_seconds", "whole job"),
            (to_quality, "seconds", "time to quality"),
        ]
        for row in rows
    }
    for row in (row for row in published if row["origin"] == "typed"):
        for (workload, target, recipe), (seconds, kind) in ours.items():
            if (workload.lower(), target.lower()) == (
                row["benchmark"].lower(),
                row["system"].lower(),
            ):
                minutes = seconds and seconds / 60
                yield {
                    "source": row["source"],
                    "workload": workload,
                    "target": target,
                    "recipe": recipe,
                    "published_minutes": row["minutes"],
                    "measured_minutes": minutes,
                    "measured_as": kind,
                    "difference": minutes and row["minutes"] and minutes / row["minutes"] - 1,
                }


def _read(path: Path) -> list[Row]:
    return list(mlperf.scored(list(mlperf.read_runs(path)))) if path.is_dir() else read_typed(path)
