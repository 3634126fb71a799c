"""Forecasts from a tenth of the steps, against the full runs of the example."""

import sys
from contextlib import chdir
from itertools import chain, permutations, product
from statistics import median

from benchmarks.bench import Bench, header, row, samples_folder
from timetrial.analysis.projection import projected_seconds
from timetrial.analysis.tables import build_tables
from timetrial.common.files import PROJECT
from timetrial.common.machine import this_machine
from timetrial.launch.launcher import Launcher
from timetrial.planning.plan import plan_runs
from timetrial.records.matching import matching_records
from timetrial.records.store import read_records
from timetrial.running.inputs import with_prepared_data
from timetrial.study.loading import load_study
from timetrial.study.settings import Purpose, Study, Target

SHARE = 0.1


def measure(bench: Bench) -> None:
    """Stretches and full runs take turns. Their records stay in the benchmark's folder."""
    if not samples_folder():
        return
    with chdir(bench.folder):
        study = _example(bench)
        short = study.model_copy(update={"forecast": SHARE})
        stored = read_records(study.runs_dir)
        plans = [plan_runs(each, stored, this_machine()).runs for each in (short, study)]
        cells = list(matching_records(study, []))
        for spec in sorted(chain(*plans), key=lambda s: (s.repeat, cells.index(s.cell))):
            print(spec.label, file=sys.stderr)
            Launcher(with_prepared_data(spec), sys.stderr).launch()
        _compare(study)


def _example(bench: Bench) -> Study:
    study = load_study([PROJECT / "config/example.yaml"])
    if bench.device == "cpu" and "EPYC" in this_machine().cpu:
        return study
    targets = {"here": Target(device=bench.device)}
    return study.model_copy(update={"targets": targets, "baseline": "here"})


def _compare(study: Study) -> None:
    records = read_records(study.runs_dir).live
    tables = build_tables(study, records)
    full, short = (matching_records(study, records, Purpose(forecast=s)) for s in (None, SHARE))
    header("workload", "target", "seconds", "forecast", "one stretch", "one run", "speedup")
    columns: list[list[float]] = [[], [], [], []]
    for line, speedup in zip(
        tables["forecast"].itertuples(), tables["speedup"].itertuples(), strict=True
    ):
        cell = line.workload, line.target, line.recipe
        totals = [record.clocks.total for record in full[cell]]
        guesses = [projected_seconds(record, study.checkpoint_minutes) for record in short[cell]]
        errors = [
            [line.error],
            [abs(guess / total - 1) for guess, total in product(guesses, totals)],
            [abs(one / other - 1) for one, other in permutations(totals, 2)],
            [] if line.target == line.baseline else [line.projected_speedup / speedup.speedup - 1],
        ]
        for column, values in zip(columns, errors, strict=True):
            column += map(abs, values)
        signs = zip(errors, ["+", "", "", "+"], strict=True)
        texts = (f"{median(values):{sign}.1%}" if values else "" for values, sign in signs)
        row(line.workload, line.target, f"{speedup.total_seconds:.0f}", *texts)
    row("median size", "", "", *(f"{median(column):.1%}" if column else "" for column in columns))
