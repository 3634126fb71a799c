"""Which notebooks a study runs, and the figures that each of them draws."""

from timetrial.study.settings import Study

FIGURES_BY_NOTEBOOK = {
    "speedup": ["speedup", "throughput", "breakdown"],
    "learning": ["learning"],
    "scaling": ["scaling"],
    "time_to_quality": ["time_to_quality"],
    "forecast": ["forecast"],
    "graphcore": ["graphcore"],
}


def notebooks_for(study: Study, has_forecasts: bool) -> dict[str, list[str]]:
    wanted = {
        "scaling": any(target.ranks > 1 for target in (study.targets or {}).values()),
        "time_to_quality": any(workload.quality_target for workload in study.workloads.values()),
        "forecast": has_forecasts,
        "graphcore": study.graphcore,
    }
    return {name: each for name, each in FIGURES_BY_NOTEBOOK.items() if wanted.get(name, True)}
