"""With several recipes: how much of a gain comes from the hardware, and how much from software.

From the baseline target under the plainest recipe, the hardware's step changes the target, and the
software's step then changes the recipe. The two multiply to the combined gain.
"""

from collections.abc import Iterator, Sequence
from itertools import product

from timetrial.analysis.cells import Row, mean_rate
from timetrial.analysis.doubts import merged
from timetrial.analysis.evidence import Evidence
from timetrial.analysis.speedups import longer_in_all
from timetrial.analysis.statistics import Ratio, verdict
from timetrial.study.spec import Cell

Route = list[Cell]  # the start, after the hardware's step, and the end
STEPS = {"hardware": (1, 0), "software": (2, 1), "combined": (2, 0)}


def gain_rows(evidence: Evidence) -> Iterator[Row]:
    """For each target and recipe, the mean over workloads (`workload` is empty), then each one."""
    study = evidence.study
    baseline = str(study.baseline)
    plain = study.plain_recipe
    others = [recipe for recipe in study.recipes if recipe != plain]
    for recipe, target in product(others, study.targets or {}):
        routes: dict[str, Route] = {}
        for name in evidence.averaged(target, baseline):
            route = [(name, baseline, plain), (name, target, plain), (name, target, recipe)]
            if all(map(evidence.runs, route)):
                routes[name] = route
        doubts = {
            name: evidence.doubts(end, middle)
            + [d for d in evidence.doubts(middle, start) if not d.is_own]
            for name, (start, middle, end) in routes.items()
        }
        shared: Row = {"target": target, "recipe": recipe, "scaling": evidence.scaling(routes)}
        shared |= {"baseline": baseline, "baseline_recipe": plain}
        if routes:
            row = _gains(evidence, list(routes.values()))
            yield shared | row | {"workload": "", "doubts": merged(doubts)}
        for name, route in routes.items():
            row = _gains(evidence, [route]) | {"workload": name, "doubts": doubts[name]}
            row["remarks"] = longer_in_all(
                study.workloads[name], evidence.runs(route[2]), evidence.runs(route[1])
            )
            yield shared | row


def _gains(evidence: Evidence, routes: Sequence[Route]) -> Row:
    row: Row = {"workloads": len(routes)}
    row["differences"] = evidence.differences([(end, middle) for _, middle, end in routes])
    for place, prefix in enumerate(["baseline_", "plain_", ""]):
        runs = (evidence.runs(route[place]) for route in routes)
        row[f"{prefix}samples_per_second"] = mean_rate(runs)
    ratios = {}
    for step, (after, before) in STEPS.items():
        pairs = [(route[after], route[before]) for route in routes]
        is_one_cell = pairs[0][0] == pairs[0][1]  # the hardware's step, on the baseline
        ratios[step] = Ratio(1) if is_one_cell else evidence.ratio(pairs)
        row |= ratios[step].named(step)
    return row | {"verdict": verdict(ratios["combined"], evidence.study.margin)}
