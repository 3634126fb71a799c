"""How long the study's remaining runs will take, judged by the runs that are done."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

from timetrial.common.files import digest
from timetrial.common.messages import counted
from timetrial.records.format import Record
from timetrial.running.console import duration
from timetrial.running.work import SECONDS, Work
from timetrial.study.spec import Spec


def pace_key(run: Spec | Record) -> str:
    """What runs of one length share: first the workload and its purpose, then target and recipe."""
    workload, target, recipe = run.cell
    purpose = digest(run.purpose.model_dump())
    return f"{workload},{purpose}/{target}/{recipe}"


def seconds_of(records: Iterable[Record]) -> dict[str, float]:
    return {pace_key(record): record.clocks.total for record in records if record.clocks.total}


def note_seconds(work: Work, spec: Spec, seconds: float) -> None:
    work.folder.mkdir(parents=True, exist_ok=True)
    with (work.folder / SECONDS).open("a") as file:
        print(pace_key(spec), seconds, file=file)


def seconds_so_far(work: Work) -> dict[str, float]:
    file = work.folder / SECONDS
    lines = file.read_text().splitlines() if file.exists() else []
    return {key: float(seconds) for key, seconds in map(str.split, lines)}


def time_left(runs: Sequence[Spec], seconds: dict[str, float]) -> str | None:
    """A run that is new on its target is taken to last as long as its workload did on others."""
    by_workload = defaultdict(list)
    for key, each in seconds.items():
        by_workload[key.partition("/")[0]].append(each)
    total = 0.0
    unknown = set()
    for key in map(pace_key, runs):
        workload = key.partition("/")[0]
        if alike := by_workload.get(workload):
            total += seconds.get(key) or fmean(alike)
        else:
            unknown.add(workload)
    if not total:
        return None
    text = f"about {duration(total)} left in all"
    if unknown:
        text += f", and {counted(len(unknown), 'workload')} not timed yet"
    return text
