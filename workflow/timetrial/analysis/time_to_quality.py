"""Time to a quality target, and its two factors: the samples needed, and the time for each."""

from collections.abc import Iterator, Sequence

from timetrial.analysis.cells import Row, names
from timetrial.analysis.evidence import Evidence
from timetrial.analysis.run_checks import MISSED_TARGET
from timetrial.analysis.scoring import MISSED, score
from timetrial.analysis.statistics import score_ratio, verdict
from timetrial.records.format import Record
from timetrial.study.settings import RUNS_FOR_A_SCORE


def seconds_to_quality(record: Record) -> float:
    """The seconds until the target was reached, or MISSED, also for a run that failed."""
    return record.evaluations[-1].seconds if record.reached and record.status == "ok" else MISSED


def time_to_quality_rows(evidence: Evidence) -> Iterator[Row]:
    study = evidence.study
    cells = [cell for cell in evidence.records if study.workloads[cell[0]].quality_target]
    scored = {cell: _scored(evidence.records[cell]) for cell in cells}
    for cell, mine in scored.items():
        workload = study.built_in[cell[0]]
        baseline = evidence.baseline(cell)
        row: Row = names(cell) | mine | evidence.against(cell) | {"task": workload.task}
        row |= {"quality_metric": workload.metric, "quality_target": workload.quality_target}
        records = evidence.records[cell]
        theirs = scored[baseline]
        notes = evidence.remarks(cell, wanted=0, without=[MISSED_TARGET])
        if records:
            notes.insert(0, mine["note"])
        row["doubts"] = evidence.doubts(cell)
        if mine["seconds"] and theirs["seconds"]:
            row |= {
                "speedup": theirs["seconds"] / mine["seconds"],
                "from_samples": theirs["samples"] / mine["samples"],
                "from_pace": theirs["seconds_per_sample"] / mine["seconds_per_sample"],
                "doubts": evidence.doubts(cell, baseline),
            }
            if cell != baseline:
                ratio = score_ratio(theirs["times"], mine["times"])
                row |= ratio.named("speedup", "ci")
                row |= {"verdict": verdict(ratio, study.margin), "margin": study.margin}
        elif mine["seconds"]:
            notes.append("the baseline has no score")
        yield row | {"remarks": notes}


def _scored(records: Sequence[Record]) -> Row:
    times = [seconds_to_quality(record) for record in records]
    result = score(times, RUNS_FOR_A_SCORE)
    seconds = result.mean(times)
    samples = result.mean([record.samples or 0 for record in records])
    return {
        "times": times,
        "runs": len(times),
        "reached": sum(time != MISSED for time in times),
        "seconds": seconds,
        "minutes": seconds / 60 if seconds else None,
        "samples": samples,
        "seconds_per_sample": seconds / samples if seconds and samples else None,
        "note": result.note,
    }


def evaluation_rows(runs: Sequence[Record]) -> Iterator[Row]:
    for run in runs:
        for evaluation in run.evaluations:
            yield names(run.cell) | {"run_id": run.run_id} | vars(evaluation)
