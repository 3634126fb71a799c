"""Tie each difference that the timed runs have shown to the operators of the profiled runs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from timetrial.analysis.breakdown import command_shares, step_shares
from timetrial.analysis.cells import Cells, Row, batch_of, names
from timetrial.analysis.comparability import SAME_SOFTWARE, software_doubts
from timetrial.analysis.differences import MOST_OVERHEAD, Step, difference_rows, is_unexplained
from timetrial.analysis.doubts import Doubt, both_sides
from timetrial.analysis.evidence import Evidence
from timetrial.analysis.statistics import Ratio, geometric_mean, verdict
from timetrial.analysis.sweeps import Sweep
from timetrial.records.disturbance import disturbance
from timetrial.records.format import Record
from timetrial.records.hardware import hardware_of
from timetrial.records.parts import Operator, Profile
from timetrial.study.command import Command
from timetrial.study.settings import PROFILE, unfit
from timetrial.study.spec import Cell
from timetrial.traces import kinds

OVERHEAD = "profiler overhead"
UNLIKE = "unlike profile"


def profile_rows(evidence: Evidence, profiled: Cells) -> Iterator[Row]:
    """Each cell's own step, or one row that says why it has no profile."""
    for cell in evidence.records:
        runs = evidence.runs(cell)
        step = _step(runs, profiled[cell])
        if not step:
            if runs and (reason := _why_none(evidence, cell, profiled[cell])):
                yield names(cell) | {"doubts": [], "remarks": [f"not profiled, because {reason}"]}
            continue
        shared: Row = names(cell) | {"step_seconds": step.seconds, "overhead": step.overhead}
        shared |= {"device_busy": step.device_busy, "doubts": evidence.doubts(cell)}
        shared["doubts"] += _unlike(runs, profiled[cell])
        if step.is_distorted:
            note = "the profiled steps were unlike the timed ones"
            shared["doubts"].append(Doubt(OVERHEAD, note))
        for operator in step.profile.operators:
            module = next(iter(operator.modules), None)
            is_there = module and 2 * operator.modules[module] > operator.seconds
            yield shared | {
                "operator": operator.name,
                "kind": operator.kind,
                "module": module if is_there else None,
                "seconds_per_step": operator.seconds,
                "share": operator.seconds / (step.profile.seconds or 1),
            }


def operator_rows(evidence: Evidence, profiled: Cells) -> Iterator[Row]:
    for cell, other, ratio in _pairs(evidence, profiled):
        step = _step(evidence.runs(cell), profiled[cell])
        base = _step(evidence.runs(other), profiled[other])
        doubts = evidence.doubts(cell, other)
        is_shown = verdict(ratio, evidence.study.margin) in ("faster", "slower")
        if not (step and base and is_shown) or any(d.kind == "mixed hardware" for d in doubts):
            continue
        # With another batch size, the step is scaled to the work of the baseline's.
        seconds = base.seconds / ratio.value
        step = Step(step.profile, seconds, seconds / step.seconds)
        rows = difference_rows(step, base)
        unlike = [_unlike(evidence.runs(each), profiled[each]) for each in (cell, other)]
        doubts += both_sides(unlike[0], unlike[1], "baseline")
        if is_unexplained(rows) or step.is_distorted or base.is_distorted:
            note = "the profiled steps differ too much from the timed ones to be sure of the parts"
            doubts.append(Doubt(OVERHEAD, note))
        shared = names(cell) | {"baseline_workload": other[0], "baseline": other[1]}
        shared |= {"baseline_recipe": other[2], "doubts": doubts, "scale": round(step.scale, 6)}
        shared |= {"overhead": step.overhead, "baseline_overhead": base.overhead}
        yield from (shared | row for row in rows)


def _pairs(evidence: Evidence, profiled: Cells) -> Iterator[tuple[Cell, Cell, Ratio]]:
    """Each cell with its baseline, and each point of a sweep with the first."""
    study = evidence.study
    if not any(profiled.values()):
        return
    sweeps = {name: Sweep(evidence, name) for name in study.sweeps}
    for cell in filter(evidence.runs, evidence.records):
        baseline = evidence.baseline(cell)
        if baseline != cell and evidence.runs(baseline):
            yield cell, baseline, evidence.ratio([(cell, baseline)])
        first = study.siblings(cell[0])[0], cell[1], cell[2]
        if first != cell and evidence.runs(first):
            yield cell, first, sweeps[study.typed_name(cell[0])].ratio(cell, first)


def _step(runs: Sequence[Record], profiled: Sequence[Record]) -> Step | None:
    """The timed step, with its profile."""
    run = _profiled_run(runs, profiled)
    if not (run and run.profile) or _why_unusable(run, runs):
        return None
    seconds = geometric_mean(list(map(_step_seconds, runs)))
    return Step(_with_the_timed_phases(run, runs, seconds), seconds)


def _profiled_run(runs: Sequence[Record], profiled: Sequence[Record]) -> Record | None:
    """The newest from the same hardware and rules."""
    timed = {(hardware_of(run), run.rules) for run in runs}
    alike = [run for run in profiled if (hardware_of(run), run.rules) in timed]
    return next((run for run in reversed(alike) if run.profile), None)


def _why_unusable(run: Record, runs: Sequence[Record]) -> str | None:
    assert run.profile
    if not run.profile.seconds or runs[0].is_timed_whole:
        return run.profile.why_none or "it was timed as a whole"
    if run.effective.device not in (None, "cpu") and run.profile.device_busy is None:
        return "torch.profiler saw none of the device's kernels"
    return None


def _with_the_timed_phases(profiled: Record, runs: Sequence[Record], seconds: float) -> Profile:
    """Take the wait for input and the pauses from the timed runs, and name the code behind them.

    The profiler slows a transform many times over, and its ten steps may never wait or pause.
    """
    profile = profiled.profile
    assert profile and profile.seconds
    shares = command_shares(runs) if profiled.script else step_shares(runs) or {}
    callers = (profiled.script and profiled.script.callers) or {}
    waited = shares.get("input", 0) * seconds
    if profile.device_busy is not None:  # only a part of that wait keeps the GPU idle
        seen = _seconds_in(profile, kinds.IDLE_FOR_INPUT)
        waited = min(waited, seen + max(0, seconds - profile.seconds))
        profile = _with(
            profile, Operator(kinds.IDLE_FOR_INPUT, kinds.IDLE, waited), callers.get("input")
        )
    elif "input" in shares:
        profile = _with(
            profile, Operator(kinds.WAITING_FOR_INPUT, kinds.INPUT, waited), callers.get("input")
        )
    for phase, name in (("pauses", kinds.PAUSES), ("epoch_end", kinds.EPOCH_END)):
        paused = shares.get(phase, 0) * seconds
        is_in_the_profile = (profile.seconds or 0) + paused > (1 + MOST_OVERHEAD) * seconds
        if paused and not is_in_the_profile:
            profile = _with(profile, Operator(name, kinds.PYTHON, paused), callers.get("pauses"))
    return profile


def _seconds_in(profile: Profile, name: str) -> float:
    return sum(each.seconds for each in profile.operators if each.name == name)


def _with(profile: Profile, part: Operator, callers: Mapping[str, float] | None) -> Profile:
    """The profile with this part in place of its own of that name."""
    assert profile.seconds
    part.modules = {name: share * part.seconds for name, share in (callers or {}).items()}
    operators = [each for each in profile.operators if each.name != part.name]
    if part.seconds:
        operators.append(part)
    operators.sort(key=lambda operator: -operator.seconds)
    seconds = profile.seconds + part.seconds - _seconds_in(profile, part.name)
    busy = profile.device_busy and profile.device_busy * profile.seconds / seconds
    return replace(profile, seconds=seconds, operators=operators, device_busy=busy)


def _unlike(runs: Sequence[Record], profiled: Sequence[Record]) -> list[Doubt]:
    """What sets the profiled run apart from the timed ones."""
    run = _profiled_run(runs, profiled)
    assert run
    notes = [doubt.note for doubt in software_doubts([runs[-1], run], SAME_SOFTWARE)]
    if notes:
        return [Doubt(UNLIKE, f"the profiled run had {', '.join(notes)}")]
    if cause := disturbance(run):
        return [Doubt(UNLIKE, f"during the profiled run, {cause}")]
    return []


def _step_seconds(run: Record) -> float:
    assert run.clocks.train and run.samples
    steps = run.effective.steps if run.script else run.samples / batch_of(run)
    return run.clocks.train / (steps or 1)


def _why_none(evidence: Evidence, cell: Cell, profiled: Sequence[Record]) -> str | None:
    workload = evidence.study.workloads[cell[0]]
    if found := _profiled_run(evidence.runs(cell), profiled):
        return _why_unusable(found, evidence.runs(cell))
    if any(run.profile for run in profiled):
        return "its profile is from other hardware or other rules than its timed runs"
    if profiled:
        return "that run ran out of memory" if profiled[-1].status == "oom" else "that run diverged"
    return (
        unfit(workload, PROFILE)
        if evidence.study.explain and isinstance(workload, Command)
        else None
    )
