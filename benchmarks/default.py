"""The default study in empty folders, and a call with nothing to do, beside the latest release."""

import sys
from pathlib import Path
from statistics import median

from benchmarks.bench import Bench, header, row, span
from benchmarks.releases import LATEST, snakemake_seconds, unpacked
from timetrial.analysis.tables import read_table
from timetrial.common.files import PROJECT
from timetrial.launch.launcher import Launcher
from timetrial.records.store import read_record, read_records
from timetrial.study.loading import load_study

TRIES = 2
IDLE_CALLS = 9
RESULTS = "results/default"


def measure(bench: Bench) -> None:
    projects = {"release": unpacked(LATEST, bench.folder), "now": PROJECT}
    parts = "runs", "in a model", "in start-up", "outside the runs"
    header("version", "seconds", *parts, "speedup", "conclusive workloads")
    outside = dict.fromkeys(projects, 0.0)
    for number in range(TRIES):
        for name in sorted(projects, reverse=bool(number % 2)):  # so that drift favours neither
            outside[name] += _try(name, projects[name], bench.folder / f"{name}-{number}")
    print(f"\nOutside the runs, now over the release: {outside['now'] / outside['release']:.2f}\n")
    _nothing_to_do(projects, bench.folder)
    print()
    _scores(bench)


def _try(name: str, project: Path, folder: Path) -> float:
    """Print one row, and return the seconds outside the runs."""
    folder.mkdir()
    seconds = snakemake_seconds(project, folder)
    results = folder / RESULTS
    clocks = [record.clocks for record in read_records(results / "runs").live]
    in_model = sum(each.warmup + each.train + each.evaluation for each in clocks)
    in_startup = sum(each.startup for each in clocks)
    parts = in_model, in_startup, seconds - in_model - in_startup
    mean = read_table(results, "overall").iloc[0]
    verdicts = [verdict for verdict in read_table(results, "speedup").verdict if verdict]
    row(
        name,
        f"{seconds:.0f}",
        len(clocks),
        *(f"{part:.0f} s ({part / seconds:.0%})" for part in parts),
        f"{mean.speedup:.2f}× ({mean.ci_low:.2f}–{mean.ci_high:.2f})",
        f"{len(verdicts) - verdicts.count('inconclusive')} of {len(verdicts)}",
    )
    return parts[-1]


def _nothing_to_do(projects: dict[str, Path], folder: Path) -> None:
    """A workflow with one finished rule shows how much of the time is Snakemake's own."""
    bare = folder / "bare-0"
    bare.mkdir()
    (bare / "Snakefile").write_text('rule all:\n    input: "Snakefile"\n')
    projects = projects | {"bare": bare}
    calls = [
        [snakemake_seconds(project, folder / f"{name}-0") for name, project in projects.items()]
        for _ in range(IDLE_CALLS)
    ]
    ratios = [now / release for release, now, _ in calls]
    header("nothing to do: release", "now", "Snakemake alone", "now over the release (range)")
    medians = (f"{median(each):.2f} s" for each in zip(*calls, strict=True))
    row(*medians, f"{median(ratios):.2f} ({span(ratios, 2)})")


def _scores(bench: Bench) -> None:
    runs = [read_table(bench.folder / f"now-{n}" / RESULTS, "runs") for n in range(TRIES)]
    header("workload", "metric", "untrained", "trained: range over runs")
    for name, workload in load_study([]).workloads.items():
        spec = bench.spec(workload.model_copy(update={"steps": 1, "lr": 1e-12}), probes=False)
        untrained = read_record(Launcher(spec, sys.stderr).launch()).quality
        scores = [score for each in runs for score in each.quality[each.workload == name]]
        row(name, untrained.metric, f"{untrained.value:.3f}", span(scores, 3))
