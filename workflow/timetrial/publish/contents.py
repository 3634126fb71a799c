"""What a study publishes: its notebooks with their figures, and its tables for a paper."""

from pathlib import Path

from timetrial.common.errors import InputError
from timetrial.common.files import PROJECT, shown, text_digest
from timetrial.study.settings import Study

# Each is drawn by the notebook of that name. The slowest come first, so that kernels end together.
FIGURES = (
    "graphcore",
    "throughput",
    "learning",
    "sweep",
    "operators",
    "scaling",
    "time_to_quality",
    "breakdown",
    "speedup",
    "forecast",
    "memory",
    "by_task",
)
MOST_KERNELS = 4  # that draw them side by side
OF_SPEEDUPS = ("speedup", "by_task", "forecast", "scaling")
FIGURE_ENDINGS = [f"{w}.{kind}" for w in ("", "-column") for kind in ("svg", "pdf", "png", "tex")]

# A caption ends with INTERVALS if its table shows any.
INTERVALS = ", with 95% intervals"
CAPTIONS = {
    "speedup": "Training throughput and speedup over {baseline}",
    "speedup-column": "Speedup over {baseline}",
    "overall": "Geometric means over workloads, against {baseline}",
    "groups": "Geometric means over groups of workloads, against {baseline}",
    "gains": "Gains from hardware and from software",
    "efficiency": "Use of the hardware",
    "scaling": "Scaling over devices",
    "cost": "Cost of one {priced} in {currency}",
    "sweep": "Throughput at each point, and speedup over the first point",
    "best": "Each {side} at its own best point (open), against {baseline}",
    "allocation": "Training time of the whole job",
    "forecast": "Projected from the first steps, not measured",
    "time_to_quality": "Time to the quality target, and speedup over {baseline}",
    "published": "Times published by others, not measured here",
    "comparison": "Published times beside those measured here",
    "graphcore": "Graphcore's MLPerf Training v1.1 results, recomputed from the published logs",
    "announced": "Graphcore's announced figures beside those recomputed from the published logs",
    "systems": "Systems",
    "workloads": "Workloads",
    "datasets": "Datasets",
}
# In their place, if the table has no speedup.
CAPTIONS_ALONE = {"speedup": "Training speed", "time_to_quality": "Time to the quality target"}
PARAGRAPHS = ("methods", "allocation-paragraph")
DOCUMENT_NAMES = [
    "numbers.tex",
    *(f"{n}.{kind}" for n in [*CAPTIONS, *PARAGRAPHS] for kind in ("md", "tex")),
]


def require_own_notebooks(study: Study) -> None:
    for name, path in study.notebooks.items():
        if path.suffix != ".ipynb" or not path.is_file():
            raise InputError(
                f"notebooks.{name}: {shown(path)} is not an .ipynb file. Check the path; it starts "
                "from the study file."
            )


def figure_notebooks(
    study: Study, has_forecasts: bool, has_profiles: bool = False
) -> dict[str, Path]:
    """The figures that the study has, each with its notebook: the user's, or else the built-in."""
    workloads = [study.workloads[name] for name in study.shown_workloads]
    wanted = {
        "by_task": len(set(map(study.typed_name, study.workloads))) > 1,
        "sweep": any(name in study.sweep_points for name in study.shown_workloads),
        "memory": bool(study.built_in) or any(t.gpus for t in (study.targets or {}).values()),
        "learning": bool(study.built_in),
        "scaling": any(target.ranks > 1 for target in (study.targets or {}).values()),
        "time_to_quality": any(workload.quality_target for workload in workloads),
        "forecast": has_forecasts,
        "operators": study.explain or has_profiles,
        "graphcore": study.graphcore,
    }
    if len(study.targets or ()) == len(study.recipes) == 1:
        wanted |= dict.fromkeys(OF_SPEEDUPS, False)
    names = (name for name in FIGURES if wanted.get(name, True) or name in study.notebooks)
    return {name: study.notebooks.get(name, built_in_notebook(name)) for name in names}


def further_notebooks(study: Study) -> dict[str, Path]:
    """The user's notebooks that replace no built-in one."""
    return {name: path for name, path in study.notebooks.items() if name not in FIGURES}


def built_in_notebook(name: str) -> Path:
    return PROJECT / "notebooks" / f"{name}.ipynb"


def figure_files(results: Path, name: str) -> list[Path]:
    return [results / "figures" / f"{name}{ending}" for ending in FIGURE_ENDINGS]


def figures_digest(results: Path) -> str:
    """A hash of the figures. The report includes it, to show which ones it was made from."""
    return text_digest(filter(Path.exists, (results / "figures" / f"{n}.svg" for n in FIGURES)))
