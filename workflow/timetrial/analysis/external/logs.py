"""The steps of a finished run and their times, from its text log."""

import gzip
import re
import zlib
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from timetrial.analysis.external.timeline import DAY, Timeline
from timetrial.common.errors import InputError
from timetrial.common.messages import ESCAPES, stated_total
from timetrial.common.text_files import text_stream

LARGEST_LOG = 10**9  # bytes, after unpacking
LONGEST_LINE = 2000
# The groups that a pattern may have for the time, each with the seconds in its unit.
ELAPSED = {"seconds": 1, "milliseconds": 0.001}
OF_ONE_STEP = {"step_seconds": 1, "step_milliseconds": 0.001}
TIMES = (*ELAPSED, *OF_ONE_STEP, "time")
EXAMPLE = r"'step (?P<step>\d+).* (?P<seconds>[\d.]+) s'"
NUMBER = re.compile(r"(\d{1,3}(,\d{3})+|\d*)\.?\d*([eE][-+]?\d{1,2})?")
# As Python and Slurm write a duration, or as a clock shows the time.
CLOCK = re.compile(r"(?:(\d{1,3})(?: days?,? |-|d ?))?(?:(\d+):)?(\d+):(\d\d(?:[.,]\d+)?)")
WITH_UNITS = re.compile(r"(?:(\d+)d ?)?(?:(\d+)h ?)?(?:(\d+)m(?:in)? ?)?(?:([\d.]+)s)?")


def log_pattern(progress: str) -> re.Pattern[str]:
    try:
        pattern = re.compile(progress)
    except re.error as error:
        raise InputError(f"{error}. Write a regular expression such as {EXAMPLE}.") from None
    if "step" not in pattern.groupindex or sum(name in pattern.groupindex for name in TIMES) != 1:
        raise InputError(
            f"name a group 'step', and one for the time, as in {EXAMPLE}. The time's is one of "
            f"{', '.join(TIMES)}."
        )
    return pattern


def read_log(path: Path, pattern: re.Pattern[str]) -> Timeline:
    require_small(path, path.stat().st_size)
    run = Timeline(path)
    steps = StepCounter()
    (kind,) = (name for name in TIMES if name in pattern.groupindex)
    earlier = ""
    for number, line in enumerate(_lines(path), 1):
        found = pattern.search(line)
        if not (found and found["step"] and found[kind]):
            continue
        try:
            step = steps.from_the_start(found)
            is_said_again = step == run.latest and _are_alike(line, earlier)
            _add(run, step, kind, found[kind].strip(), is_said_again)
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
        except ValueError:
            raise InputError(
                f"{path}, line {number}: '{found['step']}' and '{found[kind]}' are not a step and "
                f"its {kind}. A time is a plain number, HH:MM:SS, a duration such as "
                "'1 day, 2:03:04', or a date such as 2026-01-31 23:59:59."
            ) from None
        earlier = line
    return run.finished()


class StepCounter:
    """Counts from the start of the run, where a log counts from that of each epoch."""

    def __init__(self) -> None:
        self._before: dict[int, int] = {}  # the steps before each epoch
        self._epoch = 0
        self._step = 0
        self._total: int | None = None
        self._stride = 0

    def from_the_start(self, found: re.Match[str]) -> int:
        step = int(re.sub("[,_]", "", found["step"]))
        has_fallen = bool(self._before) and step <= self._step
        epoch = self._epoch
        if "epoch" in found.re.groupindex:
            epoch = int(float(found["epoch"] or epoch))
        elif has_fallen and self._total and step <= self._stride + 1 < self._step:
            epoch += self._step + self._stride >= self._total
        if epoch not in self._before:
            longest = max(self._step, self._step + self._stride - step, self._total or 0)
            length = longest if has_fallen else 0
            self._before[epoch] = self._before.get(self._epoch, 0) + length
        elif step > self._step:
            self._stride = step - self._step
        self._epoch = epoch
        self._step = step
        self._total = stated_total(found.string[found.end("step") :])
        return self._before[epoch] + step


def _lines(path: Path) -> Iterator[str]:
    """The start of each line. A progress bar's updates are lines too."""
    characters = 0
    is_rest = False
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            text = text_stream(file)
            while piece := text.readline(4 * LONGEST_LINE):
                characters += len(piece)
                if characters > LARGEST_LOG:
                    require_small(path, characters)
                if not is_rest:
                    yield ESCAPES.sub("", piece).rstrip("\n")[:LONGEST_LINE]
                is_rest = not piece.endswith("\n")
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{path} is not a whole gzip file. Copy it again, or unpack it.") from None


def _are_alike(line: str, other: str) -> bool:
    """Whether one `print` wrote both. A progress bar repeats itself for no such reason."""
    return re.sub(r"[\W\d]", "", line) == re.sub(r"[\W\d]", "", other) and "%|" not in line


def _add(run: Timeline, step: int, kind: str, text: str, is_said_again: bool) -> None:
    if kind != "time":
        if not NUMBER.fullmatch(text):
            raise ValueError(text)
        number = float(text.replace(",", ""))
        if kind in ELAPSED:
            run.add(step, number * ELAPSED[kind], is_said_again)
        else:
            run.add_pace(step, number * OF_ONE_STEP[kind])
    elif parts := CLOCK.fullmatch(text) or WITH_UNITS.fullmatch(text):
        days, hours, minutes, rest = (float(part.replace(",", ".")) for part in parts.groups("0"))
        seconds = DAY * days + 3600 * hours + 60 * minutes + rest
        run.add(step, run.past_midnight(step, seconds), is_said_again)
    else:
        run.is_dated = True
        moment = datetime.fromisoformat(text.replace("/", "-"))
        run.add(step, moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), is_said_again)


def require_small(path: Path, size: int) -> None:
    if size > LARGEST_LOG:
        raise InputError(f"{path} is over the limit of 1 GB. Keep only its lines with a step.")
