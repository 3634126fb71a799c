"""The source of every table: the runs that count in each cell, and the doubts about them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product

from timetrial.analysis import comparability
from timetrial.analysis.advice import advice
from timetrial.analysis.cells import Cells, Row, batch_of, finished, is_open, scaling_of, speeds
from timetrial.analysis.comparability import (
    SAME_SOFTWARE,
    SAME_WORK,
    command_doubts,
    software_doubts,
    work_doubts,
)
from timetrial.analysis.counts import count_doubts
from timetrial.analysis.coverage import PART, one_sided_warmup
from timetrial.analysis.doubts import Doubt, Remark, both_sides
from timetrial.analysis.run_checks import FAILURES, NOT_TRIED, remarks, run_doubts
from timetrial.analysis.statistics import (
    Pairs,
    Ratio,
    Rounds,
    mean_ratio,
    repeats_to_settle,
    verdict,
)
from timetrial.common.messages import counted
from timetrial.planning.memory import why_not_tried
from timetrial.planning.repeats import counting_records, wanted_runs
from timetrial.records.disturbance import counted_runs
from timetrial.records.format import Record
from timetrial.records.hardware import hardware_of, mixed_targets
from timetrial.records.older import may_mix_total_clocks, older_rules, timing_of
from timetrial.study.recipe import Recipe
from timetrial.study.settings import MEASUREMENT, Study
from timetrial.study.spec import Cell


class Evidence:
    def __init__(self, study: Study, matching: Cells) -> None:
        self.study = study
        self.matching = {cell: counting_records(study, found) for cell, found in matching.items()}
        self._unlike = {cell: len(matching[cell]) - len(self.matching[cell]) for cell in matching}
        self._timed_unlike = {cell for cell in matching if _mixes_timing(matching[cell])}
        self.records = {cell: counted_runs(study, found) for cell, found in self.matching.items()}
        self.records |= _as_wholes(study, self.records)
        self.records |= _as_steps(study, self.records)
        self.too_large = why_not_tried(study, self.matching)
        self._mixed = mixed_targets(r for found in self.records.values() for r in found)
        self._scalings = scalings(study, self.records)
        self._oldest_rules = older_rules([run for found in matching.values() for run in found])
        self._doubts = {cell: list(self._own_doubts(cell)) for cell in matching}

    def runs(self, cell: Cell) -> list[Record]:
        """The finished runs that count, oldest first."""
        return finished(self.records[cell])

    def status(self, cell: Cell) -> str:
        """`ok`, or a key of STATES that says why the cell has no finished run."""
        if self.runs(cell):
            return "ok"
        if self.records[cell]:
            return self.records[cell][-1].status
        return "skipped" if cell in self.too_large else "missing"

    def baseline(self, cell: Cell) -> Cell:
        """The cell that this one's speedup is against."""
        workload, _, recipe = cell
        if self.study.compares_recipes:
            recipe = self.study.plain_recipe
        return workload, str(self.study.baseline), recipe

    def against(self, cell: Cell) -> Row:
        """The columns that name a cell's baseline."""
        _, target, recipe = self.baseline(cell)
        return {"baseline": target, "baseline_recipe": recipe}

    def averaged(self, *targets: str) -> list[str]:
        """The workloads that an average over these targets may count. Open entries never do.

        A sweep counts once, by the first of its points that they have all finished.
        """
        names = [name for name in self.study.workloads if not is_open(self.study, name, *targets)]
        sides = list(product(targets, self.study.recipes))
        points = defaultdict[str, list[str]](list)
        for name in names:
            points[self.study.typed_name(name)].append(name)

        def finished_sides(name: str) -> int:
            return sum(bool(self.runs((name, *side))) for side in sides)

        return [max(each, key=finished_sides) for each in points.values()]

    def scaling(self, workloads: Iterable[str]) -> str:
        kinds = {self._scalings[name] for name in workloads}
        return kinds.pop() if len(kinds) == 1 else "mixed"

    def differences(self, pairs: Sequence[tuple[Cell, Cell]]) -> str:
        """What differs between the recipes of these pairs: precision, and their own software."""
        found: list[str] = []
        for cell, other in pairs:
            if cell[2] != other[2]:
                found += comparability.precisions(self.runs(cell), self.runs(other))
            if cell[2] != other[2] and any(r.python or r.env for r in self._recipes(cell, other)):
                found += comparability.differences(self.runs(cell), self.runs(other))
        return "; ".join(dict.fromkeys(found))

    def left_out(self, cell: Cell) -> int:
        return len(self.matching[cell]) - len(self.records[cell])

    def remarks(
        self, cell: Cell, wanted: int | None = None, without: Collection[str] = ()
    ) -> list[Remark]:
        records = self.records[cell]
        purpose = records[0].purpose if records else MEASUREMENT
        if wanted is None:
            wanted = wanted_runs(self.study, cell[0], purpose, records)
        notes = remarks(records, wanted, self.left_out(cell), without)
        if cell in self.too_large:
            notes = [FAILURES["oom"]] if records else [f"{NOT_TRIED}, since {self.too_large[cell]}"]
        if edition := older_rules(records):
            notes.append(f"measured under edition {edition} of the rules of tuned")
        if unlike := self._unlike[cell]:
            why = "under other rules of tuned"
            if cell in self._timed_unlike:
                why = "timed in another way"
            elif cell[0] not in self.study.built_in:
                why = "with samples counted in another way"
            notes.append(f"{counted(unlike, 'run')} {why} left out")
        return notes

    def doubts(
        self, cell: Cell, other: Cell | None = None, *, weak_is_fair: bool = False
    ) -> list[Doubt]:
        """The doubts about a cell's own numbers; or, with `other`, about its ratio to that cell."""
        if other is None or other == cell:
            return list(self._doubts[cell])
        is_baseline = other == self.baseline(cell)
        where = "baseline" if is_baseline else f"{other[1]} ({other[2]})"
        if other[0] != cell[0]:
            where = self.study.sweep_points[other[0]].label
            where += "" if other[1:] == cell[1:] else " on the baseline"
        sides = both_sides(self._doubts[cell], self._doubts[other], where)
        known = {doubt.kind for doubt in sides}
        if other[0] == cell[0]:
            between = self._between(cell, other, weak_is_fair)
        else:
            between = self._between_points(cell, other)
        return sides + [replace(d, is_own=False) for d in between if d.kind not in known]

    def ratio(self, pairs: Sequence[tuple[Cell, Cell]]) -> Ratio:
        """The ratio of throughputs, as a geometric mean over the pairs of cells."""
        return mean_ratio(self._rates(pairs), self.pilot(pairs[0][0]), self._rounds(pairs))

    def speedup(self, pairs: Sequence[tuple[Cell, Cell]]) -> Row:
        """The columns of a speedup: its value, interval and verdict, and the runs that it needs."""
        ratio = self.ratio(pairs)
        margin = self.study.margin
        row: Row = {**ratio.named("speedup", "ci"), "margin": margin}
        row |= {"verdict": verdict(ratio, margin), "differences": self.differences(pairs)}
        if row["verdict"] != "inconclusive":
            return row
        rates = self._rates(pairs)
        if needed := repeats_to_settle(rates, margin, self._rounds(pairs)):
            row["repeats_needed"] = needed
            row["advice"] = advice(self.study, needed, rates, [cell[0] for cell, _ in pairs])
        return row

    def pilot(self, cell: Cell) -> int | None:
        """The size of the pilot, if a pilot decides the number of runs."""
        return self.study.repeats_of(cell[0], MEASUREMENT) if self.study.repeats == "auto" else None

    def _recipes(self, *cells: Cell) -> list[Recipe]:
        return [self.study.recipes[cell[2]] for cell in cells]

    def _rates(self, pairs: Sequence[tuple[Cell, Cell]]) -> Pairs:
        return [(speeds(self.runs(cell)), speeds(self.runs(other))) for cell, other in pairs]

    def _rounds(self, pairs: Sequence[tuple[Cell, Cell]]) -> Rounds:
        """Name each run's round. Runs of a cell that share one, after a merge, are told apart."""

        def of(cell: Cell) -> list[tuple[int, int]]:
            numbers = [run.turn.round if run.turn else run.repeat for run in self.runs(cell)]
            return [(number, numbers[:place].count(number)) for place, number in enumerate(numbers)]

        return [(of(cell), of(other)) for cell, other in pairs]

    def _own_doubts(self, cell: Cell) -> Iterator[Doubt]:
        if not (runs := self.runs(cell)):
            return
        if kinds := self._mixed.get(cell[1]):
            mine = {hardware_of(run) for run in runs}
            if len(mine) > 1:
                yield Doubt("mixed hardware", "mixed hardware under one target name", False)
            elif kinds[hardware_of(runs[0])] <= kinds.total() / 2:
                note = f"ran on {hardware_of(runs[0])}, unlike other runs of this target"
                yield Doubt("mixed hardware", note, False)
        if len({run.hardware.instruction_set for run in runs} - {None}) > 1:
            yield Doubt("mixed hardware", "runs had different instruction sets", False)
        if runs[0].hardware.gpus and len({run.effective.threads for run in runs}) > 1:
            note = "runs had different numbers of cores"
            yield Doubt("different cores", note, advice=" (set the target's 'threads')")
        if runs[0].script:
            yield from command_doubts(runs)
            if keys := self.study.recipes[cell[2]].loop_keys:
                yield Doubt("unused recipe", f"a command does not follow the recipe's {keys[0]}")
        else:
            yield from work_doubts(runs, SAME_WORK)
        yield from software_doubts(runs, SAME_SOFTWARE)
        yield from self._clock_doubts(runs)
        yield from run_doubts(runs)

    def _clock_doubts(self, runs: Sequence[Record]) -> Iterator[Doubt]:
        if may_mix_total_clocks(runs, self._oldest_rules):
            note = "some total times may include the last checkpoint"
            yield Doubt("different total clocks", note)
        if _mixes_timing(runs):
            yield Doubt("different timing", "the sides were timed by different releases' rules")

    def _on_purpose(
        self, cell: Cell, other: Cell, weak_is_fair: bool
    ) -> tuple[set[str], Doubt | None]:
        """The checks of SAME_WORK that two cells are meant to fail, and a doubt that says so."""
        workload, target, recipe = cell
        if target != other[1] and is_open(self.study, workload, target, other[1]):
            if is_open(self.study, workload, target):
                whose, side = "open entry", target
            else:
                whose, side = "the baseline is an open entry", other[1]
            changed = ", ".join(self.study.workloads[workload].open[side]) or "rules"
            doubt = Doubt("open entry", f"{whose}, with its own {changed}", False)
            return set(SAME_WORK) - {"data"}, doubt
        # Another precision is what a recipe is for.
        may_differ = set() if recipe == other[2] else {"precision", "TF32", "padding"}
        batch = batch_of(self.runs(cell)[0])
        other_batch = batch_of(self.runs(other)[0])
        if self.scaling([workload]) == "weak" and batch != other_batch:
            may_differ |= set(comparability.SAME_BATCHES)
            if not weak_is_fair:
                note = f"weak scaling: a global batch of {batch:.0f} against {other_batch:.0f}"
                return may_differ, Doubt("weak scaling", note, False)
        return may_differ, None

    def _between(self, cell: Cell, other: Cell, weak_is_fair: bool) -> Iterator[Doubt]:
        """The doubts that come from comparing two cells, and from neither alone."""
        runs = self.runs(cell)
        base = self.runs(other)
        recipes = self._recipes(cell, other)
        one_recipe = cell[2] == other[2]
        may_differ, doubt = self._on_purpose(cell, other, weak_is_fair)
        if doubt:
            yield doubt
        if runs[0].script:
            yield from command_doubts(runs + base, may_differ)
            yield from count_doubts(runs + base)
            yield comparability.UNCHECKED_COMMAND
            if not one_recipe and not any(r.python or r.env or r.changes for r in recipes):
                yield Doubt("unused recipe", "a command runs alike under both recipes")
        else:
            checks = {name: check for name, check in SAME_WORK.items() if name not in may_differ}
            yield from work_doubts(runs + base, checks)
        if one_recipe:
            yield from software_doubts(runs + base, SAME_SOFTWARE)
        else:
            yield from software_doubts(runs + base, {}, recipes)
        yield from self._clock_doubts(runs + base)
        if runs[0].reached is not None and not {r.repeat for r in runs} & {r.repeat for r in base}:
            yield Doubt("unchecked seeds", "no seed was run on both sides", None)
        if gap := comparability.quality_gap(runs, base):
            mine, theirs = gap
            note = f"quality differs by more than the repeats do: {mine:.3f} against {theirs:.3f}"
            yield Doubt("different quality", note)

    def _between_points(self, cell: Cell, other: Cell) -> Iterator[Doubt]:
        """Two points of a sweep are meant to do different work, but with the same software."""
        runs = self.runs(cell)
        base = self.runs(other)
        points = self.study.sweep_points
        if runs[0].script:
            yield from comparability.point_doubts(
                runs[0], base[0], points[cell[0]], points[other[0]]
            )
            yield from count_doubts(runs + base)
            yield from self._clock_doubts(runs + base)
            yield comparability.UNCHECKED_COMMAND
            is_a_version = points[cell[0]].values.keys() <= {"command", "revision"}
            if is_a_version and cell[1:] == other[1:] and (note := one_sided_warmup(runs, base)):
                yield Doubt(PART, note)
        elif cell[2] == other[2]:
            checks = {name: SAME_WORK[name] for name in ("precision", "TF32", "rules of tuned")}
            yield from work_doubts(runs + base, checks)
            yield from software_doubts(runs + base, {"compilation": SAME_SOFTWARE["compilation"]})
        if runs[0].script or cell[2] != other[2]:
            recipes = [] if cell[2] == other[2] else self._recipes(cell, other)
            yield from software_doubts(runs + base, {}, recipes)


def _mixes_timing(runs: Iterable[Record]) -> bool:
    return len(set(map(timing_of, runs)) - {None}) > 1


def scalings(study: Study, cells: Cells) -> dict[str, str]:
    """`strong` or `weak`, for each workload."""
    records = defaultdict[str, list[Record]](list)
    for cell, found in cells.items():
        records[cell[0]] += found
    return {name: scaling_of(study, name, records[name]) for name in study.workloads}


def _as_wholes(study: Study, cells: Cells) -> dict[Cell, list[Record]]:
    """If a command was timed whole in any run, take all its runs so, or no ratio would be true."""
    wholes: dict[str, Record] = {}
    for cell, found in cells.items():
        for record in finished(found):
            if record.is_timed_whole:
                wholes |= dict.fromkeys(study.siblings(cell[0]), record)

    def as_whole(record: Record) -> Record:
        if record.is_timed_whole or record.status != "ok":
            return record
        return record.model_copy(update={"script": wholes[record.workload].script, "samples": None})

    return {cell: list(map(as_whole, found)) for cell, found in cells.items() if cell[0] in wholes}


def _as_steps(study: Study, cells: Cells) -> dict[Cell, list[Record]]:
    """If any run of a command shows only steps, count steps in all, or no ratio would be true."""
    by_steps = set[str]()
    for cell, found in cells.items():
        if any(run.script and run.script.samples_from == "steps" for run in finished(found)):
            by_steps.update(study.siblings(cell[0]))

    def as_steps(record: Record) -> Record:
        script = record.script
        if not script or script.samples_from in (None, "steps"):
            return record
        batches = script.distinct_batches or record.effective.processes or 1
        if record.settings["workload"].get("scaling") == "strong":
            batches = 1
        changes = {
            "script": replace(script, samples_from="steps"),
            "effective": replace(record.effective, global_batch=None),
            "samples": (record.effective.steps or 0) * batches,
        }
        return record.model_copy(update=changes)

    return {
        cell: list(map(as_steps, found)) for cell, found in cells.items() if cell[0] in by_steps
    }
