"""Results that others published. They have tables of their own, and enter none of our ratios."""

from collections.abc import Iterator, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

from timetrial.analysis.external import graphcore, mlperf
from timetrial.analysis.external.typed_times import read_typed
from timetrial.common.errors import about
from timetrial.common.files import shown
from timetrial.study.settings import NO_RUNS, Study

Row = dict[str, Any]


def published_rows(study: Study) -> list[Row]:
    """Read every published source that exists. `missing_sources` names the others."""
    rows = graphcore.published_rows() if study.graphcore else []
    for name, source in study.published.items():
        if source.path.exists():
            with about(f"published.{name}.path: {shown(source.path)}: "):
                rows += [{"source": name} | row for row in _read(source.path)]
    return rows


def missing_sources(study: Study) -> dict[str, Path]:
    return {name: each.path for name, each in study.published.items() if not each.path.exists()}


def require_readable(study: Study) -> None:
    """Refuse an unreadable source before any run starts. `measure=none` allows a missing one."""
    for name, source in study.published.items():
        with about(f"published.{name}.path: {shown(source.path)}: "):
            if source.path.is_dir():
                mlperf.logs_in(source.path)
            elif source.path.exists() or study.measure != (NO_RUNS,):
                read_typed(source.path)


def signature(study: Study) -> list[tuple[str, int, int]]:
    """The size and time stamp of each source file, to notice changes without reading them."""
    paths = [source.path for source in study.published.values()]
    files = [f for path in paths for f in (path, *path.rglob("*.txt"), *path.rglob("*.json"))]
    stats = {str(file): file.stat() for file in files if file.is_file()}
    return sorted((name, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items())


def comparison_rows(
    published: Sequence[Row], speedup: Sequence[Row], to_quality: Sequence[Row]
) -> Iterator[Row]:
    """Pair each typed time with ours: the time to quality if there is one, else the whole job."""
    cell = itemgetter("workload", "target", "recipe")
    ours = {}
    for row in speedup:
        kind = "stopped run" if row.get("was_stopped") else "whole job"
        ours[cell(row)] = row, row.get("total_seconds"), kind
    ours |= {cell(row): (row, row.get("seconds"), "time to quality") for row in to_quality}
    for row in (row for row in published if row["origin"] == "typed"):
        theirs = row["benchmark"].lower(), row["system"].lower()
        for (workload, target, recipe), (mine, seconds, kind) in ours.items():
            if (workload.lower(), target.lower()) == theirs:
                minutes = seconds / 60 if seconds else None
                yield {
                    "source": row["source"],
                    "workload": workload,
                    "target": target,
                    "recipe": recipe,
                    "published_minutes": row["minutes"],
                    "measured_minutes": minutes,
                    "measured_as": kind,
                    "doubts": [doubt for doubt in mine["doubts"] if doubt.is_own],
                    "difference": minutes and row["minutes"] and minutes / row["minutes"] - 1,
                }


def _read(path: Path) -> list[Row]:
    return list(mlperf.scored(list(mlperf.read_runs(path)))) if path.is_dir() else read_typed(path)
