"""Each point of a sweep against the first, where a target levels off, and best against best."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from statistics import fmean

from timetrial.analysis.cells import Row, rates, speeds
from timetrial.analysis.columns import true_or_false
from timetrial.analysis.comparability import UNSEEN_WORK
from timetrial.analysis.doubts import Doubt
from timetrial.analysis.efficiency import usage_row
from timetrial.analysis.evidence import Evidence
from timetrial.analysis.statistics import (
    CONFIDENCE,
    Ratio,
    best_ratio,
    geometric_mean,
    mean_ratio,
    mean_with_interval,
    verdict,
)
from timetrial.common.messages import counted
from timetrial.records.format import Record
from timetrial.study.spec import Cell
from timetrial.study.sweep import label_of

NUMBER = r"-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
OWN_BEST = Doubt("open entry", "each side is at its own best point", False, is_own=False)


class Sweep:
    """One swept workload's runs, with the speed of each in the unit that makes them comparable."""

    def __init__(self, evidence: Evidence, name: str) -> None:
        self.evidence = evidence
        self.study = evidence.study
        self.name = name
        self.points = {each: self.study.sweep_points[each] for each in self.study.sweeps[name]}
        cells = product(self.points, self.study.targets or {}, self.study.recipes)
        self.unit = self._unit([run for cell in cells for run in evidence.runs(cell)])
        first = next(iter(self.points.values()))
        # The key along which a figure draws its lines: a batch size, or else any number.
        numeric = list(filter(self._is_numeric, [*first.batch_keys, *first.values]))
        self.key = numeric[0] if numeric else next(iter(first.values))

    def speeds(self, cell: Cell) -> list[float]:
        runs = self.evidence.runs(cell)
        if self.unit != "tokens" or not runs:
            return speeds(runs)
        tokens = fmean(filter(None, map(_tokens_per_sample, runs)))
        return [speed * tokens for speed in speeds(runs)]

    def ratio(self, cell: Cell, other: Cell, confidence: float = CONFIDENCE) -> Ratio:
        pair = self.speeds(cell), self.speeds(other)
        return mean_ratio([pair], self.evidence.pilot(cell), confidence=confidence)

    def finished(self, target: str, recipe: str) -> list[Cell]:
        cells = ((name, target, recipe) for name in self.points)
        return [cell for cell in cells if self.evidence.runs(cell)]

    def best(self, cells: Sequence[Cell]) -> Cell | None:
        """The fastest of these cells. None if their samples were not counted well enough to say."""
        doubts = (doubt for cell in cells[1:] for doubt in self.evidence.doubts(cell, cells[0]))
        if any(doubt.kind == UNSEEN_WORK for doubt in doubts):
            return None
        return max(cells, key=self._speed, default=None)

    def levels_off(self, target: str, recipe: str) -> dict[Cell, bool]:
        """On each line, the smallest value that is within the margin of the line's best.

        Each comes with whether its intervals show that no larger value gains more than the margin.
        """
        lines = defaultdict[str, list[Cell]](list)
        for cell in self.finished(target, recipe) if self._is_numeric(self.key) else ():
            lines[self.series(cell[0])].append(cell)
        found = {}
        margin = 1 + self.study.margin
        for line in lines.values():
            line.sort(key=lambda cell: float(self.points[cell[0]].values[self.key]))
            best = self.best(line)
            if len(line) > 1 and best:
                knee = next(c for c in line if self._speed(c) * margin >= self._speed(best))
                later = line[line.index(knee) + 1 :]
                if later and self._speed(later[0]) * margin >= self._speed(knee):  # or it falls
                    found[knee] = all(
                        (self.ratio(c, knee).high or math.inf) <= margin for c in later
                    )
        return found

    def series(self, point: str) -> str:
        """The point's other values, which are the same along one line of a figure."""
        return label_of({k: v for k, v in self.points[point].values.items() if k != self.key})

    def _speed(self, cell: Cell) -> float:
        return geometric_mean(self.speeds(cell))

    def _is_numeric(self, key: str) -> bool:
        values = (point.values[key] for point in self.points.values())
        return key != "revision" and all(re.fullmatch(NUMBER, value) for value in values)

    def _unit(self, runs: Sequence[Record]) -> str:
        """Tokens, if the points differ in the length of their sequences."""
        if any(run.is_timed_whole for run in runs):
            return "commands"
        if any(run.script and run.script.samples_from == "steps" for run in runs):
            return "steps"
        is_swept = any("sequence_length" in point.values for point in self.points.values())
        lengths = {run.script.sequence_length for run in runs if run.script}
        have_tokens = runs and all(map(_tokens_per_sample, runs))
        return "tokens" if have_tokens and (is_swept or len(lengths) > 1) else "samples"


def _tokens_per_sample(run: Record) -> float | None:
    if not run.script:
        return run.per_sample("tokens")
    is_users_count = run.script.samples_from == "samples_per_step"  # which may be in tokens already
    return None if is_users_count else run.script.sequence_length


def sweep_rows(evidence: Evidence) -> Iterator[Row]:
    study = evidence.study
    for name in study.sweeps:
        sweep = Sweep(evidence, name)
        for target, recipe in product(study.targets or {}, study.recipes):
            best = sweep.best(sweep.finished(target, recipe))
            knees = sweep.levels_off(target, recipe)
            for point in sweep.points:
                cell = point, target, recipe
                row = point_row(sweep, cell)
                if best and row["repeats"]:
                    row["best"] = true_or_false(cell == best)
                if cell == best or cell in knees:
                    row["doubts"] += _unmeasured(sweep, [(target, recipe)])
                if cell in knees:
                    row["levels_off"] = "surely" if knees[cell] else "probably"
                yield row


def point_row(sweep: Sweep, cell: Cell) -> Row:
    """One point on one target, against the first point there."""
    evidence = sweep.evidence
    name, target, recipe = cell
    first = next(iter(sweep.points)), target, recipe
    runs = evidence.runs(cell)
    base = evidence.runs(first)
    row: Row = {"workload": sweep.name, "target": target, "recipe": recipe, "point_workload": name}
    row |= {"point": sweep.points[name].label, "baseline_point": sweep.points[first[0]].label}
    row |= {"key": sweep.key, "value": sweep.points[name].values[sweep.key]}
    row |= {"series": sweep.series(name), "status": evidence.status(cell), "unit": sweep.unit}
    row |= {"repeats": len(runs), "baseline_repeats": len(base), "margin": sweep.study.margin}
    row |= {"remarks": evidence.remarks(cell), "doubts": evidence.doubts(cell)}
    if not runs:
        return row
    row |= mean_with_interval(sweep.speeds(cell), evidence.pilot(cell)).named("throughput")
    row |= {"samples_per_second": geometric_mean(rates(runs))} | usage_row(runs)
    if all(map(_tokens_per_sample, runs)):
        tokens = fmean(filter(None, map(_tokens_per_sample, runs)))
        row["tokens_per_second"] = row["samples_per_second"] * tokens
    row["commit"] = runs[0].git.commit if runs[0].git else None
    if cell == first:
        return row | {"speedup": 1}
    if not base:
        return row | {"remarks": [*row["remarks"], "the first point has no finished run"]}
    ratio = sweep.ratio(cell, first)
    row |= ratio.named("speedup", "ci") | {"verdict": verdict(ratio, sweep.study.margin)}
    return row | {"doubts": evidence.doubts(cell, first)}


def best_rows(evidence: Evidence) -> Iterator[Row]:
    """Each target at its own best point, against the baseline at its own."""
    study = evidence.study
    for name in study.sweeps:
        sweep = Sweep(evidence, name)
        for target, recipe in product(study.targets or {}, study.recipes):
            against = evidence.baseline((name, target, recipe))[1:]
            mine = sweep.finished(target, recipe)
            theirs = sweep.finished(*against)
            best = sweep.best(mine)
            base = sweep.best(theirs)
            if (target, recipe) == against or not (best and base):
                continue
            sides = [list(map(sweep.speeds, side)) for side in (mine, theirs)]
            ratio = best_ratio(sides[0], sides[1], evidence.pilot(best))
            doubts = evidence.doubts(best, base)
            doubts += _unmeasured(sweep, [(target, recipe), against])
            if best[0] != base[0]:
                doubts.append(OWN_BEST)
            yield {
                **{"workload": name, "target": target, "recipe": recipe, "division": "open"},
                **evidence.against(best),
                **ratio.named("speedup", "ci"),
                "point": sweep.points[best[0]].label,
                "baseline_point": sweep.points[base[0]].label,
                "unit": sweep.unit,
                "throughput": geometric_mean(sweep.speeds(best)),
                "baseline_throughput": geometric_mean(sweep.speeds(base)),
                "verdict": verdict(ratio, study.margin),
                "margin": study.margin,
                "doubts": doubts,
            }


def _unmeasured(sweep: Sweep, sides: Sequence[tuple[str, str]]) -> Iterator[Doubt]:
    cells = [(point, *side) for point in sweep.points for side in sides]
    if missing := sum(sweep.evidence.status(cell) == "missing" for cell in cells):
        note = f"the best was chosen while {counted(missing, 'point')} had no run"
        yield Doubt("unmeasured points", note, is_own=False)
