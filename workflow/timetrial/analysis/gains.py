"""With several recipes: how much of a gain comes from the hardware, and how much from software.

From the baseline target under the plainest recipe, the hardware's step changes the target, and the
software's step then changes the recipe. The two multiply to the combined gain.
"""

from collections.abc import Iterator, Sequence
from itertools import product

from timetrial.analysis.cells import Cells, Row, finished, is_open, mean_rate, rates, scaling_of
from timetrial.analysis.columns import true_or_false
from timetrial.analysis.comparability import SAME_SAMPLES, SAME_WORK, differing
from timetrial.analysis.statistics import Ratio, mean_ratio
from timetrial.records.format import Record
from timetrial.study.settings import Study

Route = list[list[Record]]  # finished runs at the start, after the hardware's step, and at the end
STEPS = {"hardware": (1, 0), "software": (2, 1), "combined": (2, 0)}


def gain_rows(study: Study, cells: Cells) -> Iterator[Row]:
    """For each target and recipe, the mean over workloads (`workload` is empty), then each one."""
    plain = "stock" if "stock" in study.recipes else next(iter(study.recipes))
    others = [recipe for recipe in study.recipes if recipe != plain]
    for recipe, target in product(others, study.targets or {}):
        stops = (str(study.baseline), plain), (target, plain), (target, recipe)
        routes = {
            name: [finished(cells[name, *stop]) for stop in stops]
            for name in study.workloads
            if not is_open(study, name, target, study.baseline)
        }
        whole = {name: route for name, route in routes.items() if all(route)}
        names = {"target": target, "recipe": recipe}
        names |= {"baseline": str(study.baseline), "baseline_recipe": plain}
        groups = {"": list(whole.values())} | {name: [route] for name, route in whole.items()}
        for name, group in groups.items() if whole else ():
            row = _gains(group, target == study.baseline)
            yield {"workload": name, **names, **row, "scaling": scaling_of(study, whole)}


def _gains(routes: Sequence[Route], is_baseline: bool) -> Row:
    unlike = any(
        differing(start + middle, SAME_WORK) or differing(middle + end, SAME_SAMPLES)
        for start, middle, end in routes
    )
    row: Row = {"workloads": len(routes), "comparable": true_or_false(not unlike)}
    for place, prefix in enumerate(["baseline_", "plain_", ""]):
        row[f"{prefix}samples_per_second"] = mean_rate(route[place] for route in routes)
    for step, (after, before) in STEPS.items():
        ratio = mean_ratio([(rates(route[after]), rates(route[before])) for route in routes])
        if step == "hardware" and is_baseline:
            ratio = Ratio(1)  # the same runs on both sides
        row |= ratio.named(step)
    return row
