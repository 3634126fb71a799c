"""Where a run's time goes, and why a speedup is not larger."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from timetrial.analysis.busy import device_busy, is_host_bound, kernel_speedup
from timetrial.analysis.cells import Row, batch_of, mean_total, names, rates, whole_jobs
from timetrial.analysis.evidence import Evidence
from timetrial.analysis.rounding import supported
from timetrial.analysis.statistics import geometric_mean
from timetrial.records.format import Record

BEFORE = {"startup": "start-up", "warmup": "warm-up"}
IN_A_STEP = {
    "input": "input wait",
    "copy": "copy",
    "forward": "forward",
    "backward": "backward",
    "communication": "exposed communication",
    "optimizer": "optimiser",
}
AFTER = {"evaluation": "evaluation", "checkpoint": "checkpoint"}
UNSPLIT = "training"
OTHER = "other"
OF_A_COMMAND = {"input": IN_A_STEP["input"], "pauses": "pauses", "epoch_end": "epoch end"}
SEEN_IN_A_COMMAND = {
    "input": "waiting for input takes",
    "pauses": "long pauses take",
    "epoch_end": "an epoch's end takes",
}
WHOLE = "whole command"

COMPUTE = {
    "forward": "the forward pass",
    "backward": "the backward pass",
    "optimizer": "the optimiser",
}
WAITS = {"input": "input", "copy": "copies", "communication": "communication"}
WORTH_NAMING = 0.05  # of the training time
LAGGING = 0.85  # of the speedup on compute


def breakdown_rows(evidence: Evidence) -> Iterator[Row]:
    """Split each cell's mean job time into phases. Arithmetic means make the phases add up."""
    for cell in evidence.records:
        runs = whole_jobs(evidence.runs(cell))
        if not runs:
            continue
        mean = {
            clock: fmean(getattr(run.clocks, clock) or 0 for run in runs)
            for clock in (*BEFORE, *AFTER, "train", "total")
        }
        seconds = _of_a_command(runs, mean) if runs[0].script else _of_our_loop(runs, mean)
        seconds[OTHER] = mean["total"] - sum(filter(None, seconds.values()))
        of_a_step = _of_a_step(runs, seconds, mean["train"])
        shared: Row = {"total_seconds": mean_total(runs), "device_busy": device_busy(runs)}
        shared["repeats"] = len(runs)
        for name, value in seconds.items():
            share = None if value is None else value / mean["total"]
            row = {"phase": name, "seconds": value, "share": share, "doubts": evidence.doubts(cell)}
            yield names(cell) | row | shared | of_a_step.get(name, {})


def _of_a_step(
    runs: Sequence[Record], seconds: Mapping[str, float | None], train: float
) -> dict[str, Row]:
    """Each phase of training as a part of one step, whose time is a geometric mean over runs."""
    if runs[0].is_timed_whole:
        return {}
    step = geometric_mean(list(map(_step_seconds, runs)))
    phases = (*IN_A_STEP.values(), *OF_A_COMMAND.values(), UNSPLIT)
    shares = {name: value / train for name in phases if (value := seconds.get(name)) is not None}
    if UNSPLIT not in shares:
        shares[OTHER] = max(0, 1 - sum(shares.values()))
    return {
        name: {"seconds_per_step": share * step, "step_seconds": step}
        for name, share in shares.items()
    }


def _step_seconds(run: Record) -> float:
    """A built-in run may stop before `effective.steps`, and a command's batches may differ."""
    assert run.samples and run.clocks.train
    steps = (run.script and run.effective.steps) or run.samples / batch_of(run)
    return run.clocks.train / steps


def _of_our_loop(runs: Sequence[Record], mean: Mapping[str, float]) -> dict[str, float | None]:
    shares = step_shares(runs)
    seconds: dict[str, float | None] = {name: mean[clock] for clock, name in BEFORE.items()}
    for phase, name in IN_A_STEP.items():
        seconds[name] = shares[phase] * mean["train"] if shares else None
    if not shares:
        seconds[UNSPLIT] = mean["train"]
    return seconds | {name: mean[clock] for clock, name in AFTER.items()}


def _of_a_command(runs: Sequence[Record], mean: Mapping[str, float]) -> dict[str, float | None]:
    if runs[0].is_timed_whole:
        return {WHOLE: mean["total"]}
    shares = command_shares(runs)
    seconds: dict[str, float | None] = {name: mean[clock] for clock, name in BEFORE.items()}
    for phase, name in OF_A_COMMAND.items():
        seconds[name] = shares[phase] * mean["train"] if phase in shares else None
    if "epoch_end" not in shares:
        del seconds[OF_A_COMMAND["epoch_end"]]
    return seconds | {UNSPLIT: (1 - sum(shares.values())) * mean["train"]}


def command_shares(runs: Sequence[Record]) -> dict[str, float]:
    """The shares of training that are seen in every run, on the rank that waits most for input.

    A wait for input counts only as far as the GPU was idle, since it may still have been at work.
    """
    slowest = [max(run.phases, key=lambda phases: phases.get("input", 0)) for run in runs]
    train = sum(run.clocks.train or 0 for run in runs)
    seen = (phase for phase in OF_A_COMMAND if all(phase in phases for phases in slowest))
    shares = {phase: sum(phases[phase] for phases in slowest) / train for phase in seen}
    if "input" in shares and (busy := device_busy(runs)) is not None:
        shares["input"] = min(shares["input"], 1 - busy)
    return shares


def step_shares(runs: Sequence[Record]) -> dict[str, float] | None:
    """Each phase's share of the training time, on the rank that waits least for the others.

    A slow rank then shows in the phase where it is slow, not as the others' communication.
    """
    if not (profiled := [run for run in runs if run.phases]):
        return None
    slowest = [min(run.phases, key=lambda phases: phases["communication"]) for run in profiled]
    train = sum(run.clocks.train or 0 for run in profiled)
    return {phase: sum(phases[phase] for phases in slowest) / train for phase in IN_A_STEP}


def explanation(
    runs: Sequence[Record],
    base: Sequence[Record],
    is_established: bool,
    interval: tuple[float | None, float | None] = (None, None),
) -> Row:
    """The speedup on compute alone, and, for an established difference, a sentence on why.

    The speedup's `interval` gives the sentence the same digits as the tables.
    """
    if runs[0].is_timed_whole:
        return {}
    speedup = geometric_mean(rates(runs)) / geometric_mean(rates(base))
    write = supported(speedup, *interval)
    kernels = kernel_speedup(runs, base, speedup)
    row: Row = {"speedup_kernels": kernels}
    opening = f"{write(kernels, 2)} in kernel time, {write(speedup)} in training throughput"
    if runs[0].script:
        causes = _causes_in_a_command(runs, base)
        if any(map(is_host_bound, [*runs, *base])):
            causes.insert(0, f"{opening}: {_idle(runs, base)}" if kernels else _idle(runs, base))
        return row | {"cause": "; ".join(causes) + "." if causes and is_established else ""}
    if any(map(is_host_bound, [*runs, *base])):  # a phase's time then includes the gaps in it
        cause = f"{opening}: {_idle(runs, base)}." if kernels else f"{_idle(runs, base)}."
        return row | {"cause": cause if is_established else ""}
    mine = step_shares(runs)
    theirs = step_shares(base)
    if not mine or not theirs:
        return row
    compute = speedup * sum(theirs[p] for p in COMPUTE) / sum(mine[p] for p in COMPUTE)
    row["speedup_compute"] = compute
    if not is_established:
        return row
    cause = _waiting(mine, theirs, runs[0], base[0]) or _computing(mine, theirs, speedup, compute)
    if not kernels:
        opening = f"{write(compute, 2)} on compute, {write(speedup)} in training throughput"
    sentence = f"{opening}: {cause}.{_slow_rank(runs)}"
    if any(run.effective.device != "cpu" and run.device_busy is None for run in [*runs, *base]):
        sentence += " Here, compute includes any time in which the GPU waited for the host."
    return row | {"cause": sentence}


def _idle(runs: Sequence[Record], base: Sequence[Record]) -> str:
    shares = []
    for whose, side in (("the GPU", runs), ("the baseline's GPU", base)):
        if (busy := device_busy(side)) is not None:
            waiting = (command_shares(side) if side[0].script else step_shares(side)) or {}
            of_input = min(waiting.get("input", 0), 1 - busy)
            for_what = (
                "mostly waiting for input" if of_input > (1 - busy) / 2 else "waiting for the host"
            )
            why = f", {for_what}" if any(map(is_host_bound, side)) else ""
            shares.append(f"{whose} is idle for {1 - busy:.0%} of the time{why}")
    return ", and ".join(shares)


def _causes_in_a_command(runs: Sequence[Record], base: Sequence[Record]) -> list[str]:
    """Only the wait for input, long pauses and an epoch's end can be seen from outside."""
    mine = command_shares(runs)
    theirs = command_shares(base)
    causes = []
    for phase, what in SEEN_IN_A_COMMAND.items():
        is_seen = phase in mine and phase in theirs
        if is_seen and max(mine[phase], theirs[phase]) >= 2 * WORTH_NAMING:
            causes.append(
                f"{what} {mine[phase]:.0%} of the training time, and {theirs[phase]:.0%} on the "
                "baseline"
            )
    return causes


def _waiting(
    mine: Mapping[str, float], theirs: Mapping[str, float], run: Record, base: Record
) -> str | None:
    extra = {phase: mine[phase] - theirs[phase] for phase in WAITS}
    if sum(extra.values()) >= WORTH_NAMING:
        phase = max(WAITS, key=extra.__getitem__)
        return f"the {_waits(run)} for {WAITS[phase]} {mine[phase]:.0%} of the time"
    if sum(extra.values()) <= -WORTH_NAMING:
        phase = min(WAITS, key=extra.__getitem__)
        return f"the baseline's {_waits(base)} for {WAITS[phase]} {theirs[phase]:.0%} of the time"
    phase = max(WAITS, key=mine.__getitem__)
    if mine[phase] >= 2 * WORTH_NAMING:
        return (
            f"the {_waits(run)} for {WAITS[phase]} {mine[phase]:.0%} of the time, "
            f"and the baseline {theirs[phase]:.0%}"
        )
    return None


def _computing(
    mine: Mapping[str, float], theirs: Mapping[str, float], speedup: float, compute: float
) -> str:
    gains = {p: speedup * theirs[p] / mine[p] for p in COMPUTE if mine[p] >= 2 * WORTH_NAMING}
    phase = min(gains, key=gains.__getitem__, default=None)
    if phase and gains[phase] < LAGGING * compute:
        return (
            f"{COMPUTE[phase]} is only {_rough(gains[phase])} as fast, "
            f"and takes {mine[phase]:.0%} of the time"
        )
    return f"compute takes {sum(mine[p] for p in COMPUTE):.0%} of the time"


def _slow_rank(runs: Sequence[Record]) -> str:
    waits = [[phases["communication"] for phases in run.phases] for run in runs if run.phases]
    train = sum(run.clocks.train or 0 for run in runs if run.phases)
    share = sum(max(each) - min(each) for each in waits) / train
    if share < 2 * WORTH_NAMING:
        return ""
    slowest = {each.index(min(each)) for each in waits}
    which = f"Rank {slowest.pop()}" if len(slowest) == 1 else "One rank"
    return f" {which} is slow: others wait for it up to {share:.0%} of the time."


def _waits(run: Record) -> str:
    several = (run.effective.processes or 1) > 1
    if run.effective.device == "cpu":
        return "processes wait" if several else "CPU waits"
    return "GPUs wait" if several else "GPU waits"


def _rough(ratio: float) -> str:
    return f"{ratio:.1f}×" if ratio >= 0.95 else f"{ratio:.2g}×"
