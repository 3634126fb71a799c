"""What a study publishes: its notebooks with their figures, and its tables for a paper."""

from timetrial.common.errors import InputError
from timetrial.common.files import shown
from timetrial.study.settings import Study

FIGURES_BY_NOTEBOOK = {
    "speedup": ["speedup", "throughput", "breakdown"],
    "learning": ["learning"],
    "scaling": ["scaling"],
    "time_to_quality": ["time_to_quality"],
    "forecast": ["forecast"],
    "graphcore": ["graphcore"],
}
FIGURE_ENDINGS = [f"{width}.{kind}" for width in ("", "-column") for kind in ("svg", "pdf", "png")]

CAPTIONS = {
    "speedup": "Training throughput and speedup over {baseline}, with 95% intervals",
    "overall": "Geometric means over workloads, against {baseline}, with 95% intervals",
    "groups": "Geometric means by task and by kind of model, against {baseline}",
    "gains": "Gains from hardware and from software, with 95% intervals",
    "efficiency": "Use of the hardware. Compute and input alone are in samples a second",
    "scaling": "Scaling over devices, with 95% intervals",
    "cost": "Cost of one trained model in {currency}, and break-even price with its 95% interval",
    "forecast": "Projected from the first steps, not measured",
    "time_to_quality": "Time to the quality target, and speedup over {baseline} with 95% intervals",
    "published": "Times published by others, not measured here",
    "comparison": "Published times beside those measured here",
    "graphcore": "Graphcore's MLPerf Training v1.1 results, recomputed from the published logs",
    "announced": "Graphcore's announced figures beside those recomputed from the published logs",
    "systems": "Systems",
    "workloads": "Workloads",
    "datasets": "Datasets",
}
DOCUMENTS = [
    "numbers.tex",
    *(f"{n}.{kind}" for n in [*CAPTIONS, "methods"] for kind in ("md", "tex")),
]


def require_own_notebooks(study: Study) -> None:
    for name, path in study.notebooks.items():
        if name.lower() in FIGURES_BY_NOTEBOOK:
            raise InputError(f"notebooks.{name}: a built-in notebook has that name. Rename yours.")
        if path.suffix != ".ipynb" or not path.is_file():
            raise InputError(
                f"notebooks.{name}: {shown(path)} is not an .ipynb file. Check the path; it starts "
                "from the study file."
            )


def notebooks_for(study: Study, has_forecasts: bool) -> dict[str, list[str]]:
    wanted = {
        "learning": bool(study.built_in),
        "scaling": any(target.ranks > 1 for target in (study.targets or {}).values()),
        "time_to_quality": any(workload.quality_target for workload in study.workloads.values()),
        "forecast": has_forecasts,
        "graphcore": study.graphcore,
    }
    return {name: each for name, each in FIGURES_BY_NOTEBOOK.items() if wanted.get(name, True)}
