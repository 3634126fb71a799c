"""The steps of finished runs and their times, from TensorBoard's event files."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from timetrial.analysis.external.logs import require_small
from timetrial.analysis.external.timeline import Timeline
from timetrial.common.errors import about


def is_event_file(path: Path) -> bool:
    return "tfevents" in path.name


def count_tags(paths: Sequence[Path]) -> Counter[str]:
    return Counter(tag for path in paths for tag, _, _ in _scalars(path))


def read_runs(paths: Sequence[Path], tag: str) -> list[Timeline]:
    """A restart adds a file to its run's folder. Such a file starts later, and in mid-run."""
    firsts = {path: next(_points(path, tag), (0, 0.0)) for path in paths}
    runs: list[Timeline] = []
    for path in sorted(paths, key=lambda path: (path.parent, firsts[path][1])):
        step, clock = firsts[path]
        run = runs[-1] if runs else None
        points = _points(path, tag)
        with about(f"{path}: "):
            if run and run.path.parent == path.parent and _goes_on(run, step, clock):
                run.resume(*next(points))
            else:
                run = Timeline(path)
                run.is_dated = True
                runs.append(run)
            for step, clock in points:
                if step != run.latest:  # Trainer logs a step again after its evaluation and save
                    run.add(step, clock)
    return [run.finished() for run in runs]


def _goes_on(run: Timeline, step: int, clock: float) -> bool:
    return len(run.steps) > 1 and step >= run.steps[1] and clock >= run.span[1]


def _points(path: Path, wanted: str) -> Iterator[tuple[int, float]]:
    return ((step, clock) for tag, step, clock in _scalars(path) if tag == wanted)


def _scalars(path: Path) -> Iterator[tuple[str, int, float]]:
    """The tag, the step and the Unix time of each value."""
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

    require_small(path, path.stat().st_size)
    for event in LegacyEventFileLoader(str(path)).Load():
        for value in event.summary.value:
            if value.WhichOneof("value") in ("simple_value", "tensor"):
                yield value.tag, event.step, event.wall_time
