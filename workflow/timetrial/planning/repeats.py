"""How many runs a cell needs. The rule looks at that cell alone, so machines can work apart."""

import math
from collections.abc import Sequence
from statistics import variance

from timetrial.records.disturbance import clean_runs
from timetrial.records.format import Record
from timetrial.records.older import is_of_an_older_edition, measured_alike
from timetrial.study.settings import Purpose, Study

STUDENTS_T = 2.306  # for a 95% interval from two pilots of five runs
MOST_TRIES = 2  # disturbed runs may double the runs of a cell


def runs_for_margin(pilot: Sequence[float], margin: float) -> int:
    """Stein's two-stage rule: the pilot's spread fixes the number of runs, once and for all.

    Stopping as soon as an interval looks narrow would make it too narrow. Each side of a ratio
    may have half of the variance that the margin allows.
    """
    spread = variance(map(math.log, pilot))
    return max(len(pilot), math.ceil(2 * spread * (STUDENTS_T / math.log1p(margin)) ** 2))


def wanted_runs(study: Study, workload: str, purpose: Purpose, records: Sequence[Record]) -> int:
    """The clean runs that a cell needs, as far as its records, oldest first, can tell."""
    least = study.repeats_of(workload, purpose)
    most = study.most_repeats(workload, purpose)
    rates = [rate for run in clean_runs(study, records) if (rate := run.speed)]
    if least == most or len(rates) < least:
        return least
    return min(most, runs_for_margin(rates[:least], study.margin))


def missing_runs(study: Study, workload: str, purpose: Purpose, records: Sequence[Record]) -> int:
    wanted = wanted_runs(study, workload, purpose, records)
    return max(0, min(wanted - len(clean_runs(study, records)), MOST_TRIES * wanted - len(records)))


def counting_records(study: Study, records: Sequence[Record]) -> list[Record]:
    """One cell's records under the newest rules that it has completed, or else the newest."""
    editions = measured_alike(records)
    complete = (each for each in editions if len(editions) > 1 and _is_complete(study, each))
    return next(complete, editions[0])


def to_go_on_from(study: Study, records: Sequence[Record]) -> list[Record]:
    """The records that a cell keeps. Only today's rules run, so older ones cannot be added to."""
    alike = counting_records(study, records)
    return [] if is_of_an_older_edition(alike) and not _is_complete(study, alike) else alike


def _is_complete(study: Study, records: Sequence[Record]) -> bool:
    return not missing_runs(study, records[0].workload, records[0].purpose, records)
