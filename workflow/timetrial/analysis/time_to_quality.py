"""Time to a quality target, and its two factors: the samples needed, and the time for each."""

from collections.abc import Iterator, Sequence

from timetrial.analysis.cells import Cells, Row, finished_pair, names, on_baseline
from timetrial.analysis.columns import true_or_false
from timetrial.analysis.notes import MISSED_TARGET, cell_notes, compare
from timetrial.analysis.scoring import MISSED, score
from timetrial.analysis.statistics import score_ratio
from timetrial.records.format import Record
from timetrial.study.settings import RUNS_FOR_A_SCORE, Study


def seconds_to_quality(record: Record) -> float:
    """The seconds until the target was reached, or MISSED, also for a run that failed."""
    return record.evaluations[-1].seconds if record.reached and record.status == "ok" else MISSED


def time_to_quality_rows(study: Study, cells: Cells) -> Iterator[Row]:
    scored = {
        c: _scored(records) for c, records in cells.items() if study.workloads[c[0]].quality_target
    }
    for cell, mine in scored.items():
        workload, theirs = study.workloads[cell[0]], scored[on_baseline(study, cell)]
        row: Row = names(cell) | mine | {"baseline": study.baseline, "task": workload.task}
        row |= {"quality_metric": workload.metric, "quality_target": workload.quality_target}
        notes = [mine["note"]] if cells[cell] else []
        notes += [note for note in cell_notes(cells[cell], 0) if not note.startswith(MISSED_TARGET)]
        if mine["seconds"] and theirs["seconds"]:
            comparison = compare(study, cell, *finished_pair(study, cells, cell))
            row |= {
                "speedup": theirs["seconds"] / mine["seconds"],
                "from_samples": theirs["samples"] / mine["samples"],
                "from_pace": theirs["seconds_per_sample"] / mine["seconds_per_sample"],
                "comparable": true_or_false(comparison.comparable),
            }
            if cell[1] != study.baseline:
                row |= score_ratio(theirs["times"], mine["times"]).named("speedup", "ci")
                if row["ci_low"] <= 1 <= row["ci_high"]:
                    notes.insert(0, "no measurable difference")
            notes += comparison.notes
        elif mine["seconds"]:
            notes.append("the baseline has no score")
        yield row | {"note": "; ".join(filter(None, notes))}


def _scored(records: Sequence[Record]) -> Row:
    times = [seconds_to_quality(record) for record in records]
    result = score(times, RUNS_FOR_A_SCORE)
    seconds, samples = result.mean(times), result.mean([record.samples or 0 for record in records])
    return {
        "times": times,
        "runs": len(times),
        "reached": sum(time != MISSED for time in times),
        "seconds": seconds,
        "minutes": seconds and seconds / 60,
        "samples": samples,
        "seconds_per_sample": seconds and samples and seconds / samples,
        "note": result.note,
    }


def evaluation_rows(runs: Sequence[Record]) -> Iterator[Row]:
    for run in runs:
        for evaluation in run.evaluations:
            yield names(run.cell) | {"run_id": run.run_id} | vars(evaluation)
