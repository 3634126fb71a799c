"""A paragraph of methods, with every fact taken from the records."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from timetrial.analysis.cells import finished
from timetrial.analysis.evidence import Evidence
from timetrial.analysis.run_checks import FAILURES
from timetrial.common.messages import counted
from timetrial.common.shares import percentage
from timetrial.publish.text.setup import has_processes, setup_sentences
from timetrial.publish.text.wording import joined, value_range
from timetrial.records.format import Record
from timetrial.records.matching import all_matching, matching_records
from timetrial.study.settings import Study
from timetrial.study.spec import Cell


def methods(study: Study, records: Sequence[Record]) -> str:
    evidence = Evidence(study, matching_records(study, records))
    every = all_matching(study, records)
    measured = finished(record for found in evidence.records.values() for record in found)
    forecasts = finished(record for record in every if record.purpose.forecast)
    if not (runs := measured + forecasts):
        return "No run of this study has finished yet."
    repeats = Counter(run.cell for run in measured) | Counter(run.cell for run in forecasts)
    # For each cell that has a speedup, the runs on the side that has fewer.
    compared = {
        cell: min(count, repeats[base])
        for cell, count in repeats.items()
        if (base := evidence.baseline(cell)) != cell and repeats[base]
    }
    sentences = setup_sentences(study, runs, is_compared=bool(compared))
    sentences += _repeats(evidence)
    sentences += _throughput(runs)
    if any(run.effective.compile_cache == "warm" for run in runs):
        sentences.append("Later repeats reused compiled code, so total times are from the others.")
    if any(run.device_busy is not None for run in runs):
        sentences.append(
            "A GPU's busy share is the time of a step's kernels, profiled after the timed steps, "
            "over the time of a timed step, or else the driver's reading."
        )
    sentences += _statistics(study, repeats, compared)
    if profiled := [run.profile.steps for run in every if run.profile and run.profile.steps]:
        sentences.append(
            f"The times of operators come from {value_range(profiled)} steps of a separate run "
            "under torch.profiler, which counts towards no throughput."
        )
    sentences += _sweeps(study, runs, compared)
    sentences += _design(evidence, runs)
    if to_quality := {run.cell for run in runs if run.reached is not None}:
        ratios = "; its ratios have Yuen's 95% interval" if to_quality & set(compared) else ""
        sentences.append(
            "Time to quality counts training and evaluation until the target is reached, with "
            "another seed in each run, and is the mean without the fastest and the slowest "
            f"run{ratios}."
        )
    if forecasts:
        shares = value_range((run.purpose.forecast for run in forecasts), percentage)
        sentences.append(f"Values marked as projected come from the first {shares} of the steps.")
    return " ".join(sentences)


def _repeats(evidence: Evidence) -> Iterator[str]:
    cells = evidence.records
    if counts := [len(found) for found in map(finished, cells.values()) if found]:
        runs = "runs" if max(counts) > 1 else "run"
        yield f"Each result of training comes from {value_range(counts)} {runs}."
    if counts and len(counts) < len(cells):
        yield f"Of {len(cells)} combinations, {len(counts)} finished."
    for status, words in FAILURES.items():
        if failed := sum(record.status == status for found in cells.values() for record in found):
            verb = "ran out of memory" if status == "oom" else words
            yield f"A further {counted(failed, 'run')} {verb}, and gave no throughput."


def _throughput(runs: Sequence[Record]) -> Iterator[str]:
    if timed := [run for run in runs if not run.is_timed_whole]:
        whose = " of the slowest process" if any(map(has_processes, timed)) else ""
        warm_up = value_range(filter(None, (run.effective.warmup_steps for run in timed)))
        after = f", after {warm_up} warm-up step{'' if warm_up == '1' else 's'}" if warm_up else ""
        yield (
            f"Throughput is the samples trained on over the training time{whose}, input "
            f"included{after}."
        )


def _statistics(study: Study, repeats: Counter[Cell], compared: dict[Cell, int]) -> Iterator[str]:
    """How the means, the speedups and their intervals were computed, as far as there are any."""
    is_repeated = max(repeats.values()) > 1
    if is_repeated:
        yield (
            "Speeds and total times are geometric means, with Student's 95% interval on the "
            "logarithms."
        )
    if compared:
        against = study.baseline_label
        if len(study.recipes) > 1 and not study.compares_recipes:
            against += " under the same recipe"
        welch = _welch(compared.values())
        yield f"A speedup is the ratio of a speed to that of {against}{welch}."
    if with_interval := [cell for cell, fewest in compared.items() if fewest > 1]:
        if len({study.typed_name(workload) for workload, _, _ in with_interval}) > 1:
            yield (
                "The interval of an average is the wider of two: that over the rounds' geometric "
                "means, and that from the variances of its workloads."
            )
        sides = "recipes" if study.compares_recipes else "targets"
        yield (
            f"Two {sides} are called equivalent if the whole interval lies within "
            f"{percentage(study.margin)}."
        )
    if is_repeated:
        yield (
            "Intervals cover the variation between these runs, and not that between days or "
            "between devices of one model."
        )


def _welch(repeats: Collection[int]) -> str:
    """A clause on the intervals of ratios that rest on so many runs."""
    if max(repeats) < 2:
        return ""
    where = " where both sides have two runs or more" if min(repeats) < 2 else ""
    return f", with a 95% Welch interval on the logarithms{where}"


def _sweeps(study: Study, runs: Sequence[Record], compared: Collection[Cell]) -> Iterator[str]:
    measured = dict.fromkeys(study.typed_name(run.workload) for run in runs)
    if not (swept := [name for name in measured if name in study.sweeps]):
        return
    for name in swept:
        points = [study.sweep_points[each] for each in study.sweeps[name]]
        keys = joined(points[0].values)
        yield f"For {study.label(name)}, we varied {keys} over {counted(len(points), 'point')}."
    repeats = Counter(run.cell for run in runs if run.workload in study.sweep_points).values()
    yield f"Each point is compared with the first{_welch(repeats)}."
    if all(run.turn for run in runs):
        yield "The points of a sweep were shuffled together in each round."
    if compared and len(measured) > 1:
        yield "An average counts a sweep once, by its first point that both sides finished."
    if compared and min(repeats) > 1:
        yield (
            "The interval of best against best allows for the choice of each side's best point, "
            "by Bonferroni's rule."
        )


def _design(evidence: Evidence, runs: Sequence[Record]) -> Iterator[str]:
    """How the runs were ordered and chosen, and what is in doubt."""
    study = evidence.study
    cells = [cell for cell in evidence.records if evidence.runs(cell)]
    starts = [[run.started for run in runs if run.target == t] for t in {r.target for r in runs}]
    if len(starts) > 1 and max(map(min, starts)) > min(map(max, starts)):
        yield "The targets were measured at different times."
    elif all(run.turn for run in runs) and len({run.cell[1:] for run in runs}) > 1:
        counts = {"targets": len(starts), "recipes": len({run.recipe for run in runs})}
        shuffled = joined(name for name, count in counts.items() if count > 1)
        yield f"The order of {shuffled} was shuffled in each round."
    if cells and (pilot := evidence.pilot(cells[0])):
        yield (
            f"A pilot of {pilot} runs fixed the number of runs for each throughput, up to "
            f"{study.max_repeats} (Stein's two-stage rule), and intervals have the pilot's degrees "
            "of freedom."
        )
    if left_out := sum(map(evidence.left_out, cells)):
        yield f"We left out {counted(left_out, 'run')} that we observed to be disturbed."
    found = []
    for cell in cells:
        baseline = evidence.baseline(cell)
        doubts = evidence.doubts(cell, baseline if evidence.runs(baseline) else None)
        found += [doubt.kind for doubt in doubts]
    if found:
        yield f"The tables note doubts about some results: {joined(found)}."
