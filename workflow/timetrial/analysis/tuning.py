"""Which changes could help a script, and what its runs say about one that was tried."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from timetrial.analysis.breakdown import command_shares
from timetrial.analysis.cells import cold, pace_of
from timetrial.analysis.doubts import Doubt
from timetrial.analysis.statistics import Ratio, geometric_mean, repeats_to_settle
from timetrial.records.format import Record
from timetrial.records.parts import Edit

# Each stage is tried on top of what the earlier ones kept. A wait for input would hide the gain of
# all later changes, and most kernels gain from a layout or from compiling only in bf16.
STAGES = (
    ("workers",),
    ("bf16", "tf32"),
    ("cudnn_autotune", "channels_last", "fused_optimizer", "compile"),
)
ALTER_THE_ARITHMETIC = ("bf16", "tf32")
ALREADY = "already in place"
SMALLEST_GAIN = 1.03  # less is not worth an edit
NOTICEABLE_WAIT = 0.03  # of the training time
ALL_WAIT = 0.9
LOSS_TOLERANCE = 0.02
FEWEST_LOSSES = 4
FEWEST_FRESH_ROUNDS = 4
MOST_FRESH_ROUNDS = 10


@dataclass
class Outcome:
    """What became of one change, or of all that were kept."""

    change: str
    ratio: Ratio | None = None
    fault: str = ""  # why it cannot be kept, whatever its speed
    is_kept: bool = False
    notes: list[str] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)
    edits: list[Edit] = field(default_factory=list)
    seconds_to_repay: float | None = None  # for compiling
    fresh_rounds: int = FEWEST_FRESH_ROUNDS

    @property
    def gains(self) -> bool:
        ratio = self.ratio
        is_sure = ratio and ratio.low and ratio.low > 1 and ratio.value >= SMALLEST_GAIN
        return bool(is_sure) and not self.fault

    @property
    def may_gain(self) -> bool:
        """Whether more runs could still show a gain."""
        if self.fault or not self.ratio:
            return False
        return self.ratio.high is None or self.ratio.value >= SMALLEST_GAIN


def why_pointless(change: str, runs: Sequence[Record], has_bf16: bool) -> str | None:
    """What the script's runs so far say against trying a change."""
    effective = runs[0].effective
    is_half = effective.precision in ("bf16", "fp16")
    in_place = {
        "bf16": is_half,
        "tf32": effective.tf32_matmul,
        "cudnn_autotune": effective.cudnn_autotune,
        "compile": effective.compile,
    }
    wait = command_shares(runs).get("input", 0)
    if in_place.get(change):
        return ALREADY
    if change == "workers":
        return None if wait >= NOTICEABLE_WAIT else "not tried: it hardly waits for a DataLoader"
    if change in ("tf32", "cudnn_autotune") and effective.device != "cuda":
        return "not tried: it needs an NVIDIA GPU"
    if change == "tf32" and is_half:
        return f"not tried: it computes in {effective.precision}"
    if change == "bf16" and not has_bf16:
        return "not tried: this CPU has no instructions for it"
    return "not tried: the wait for input would hide its gain" if wait > ALL_WAIT else None


def fault_of(changes: Sequence[str], runs: Sequence[Record], base: Sequence[Record]) -> str:
    """Why the runs with these changes do not count. It is empty if they do."""
    for run in runs:
        if run.status != "ok":
            return "it ran out of memory" if run.status == "oom" else "it diverged"
        for change in changes:
            state = (run.effective.changes or {}).get(change, "no step was seen")
            if state != "made":
                return ALREADY if state == "already" else f"not made: {state}"
    if runs[0].effective.global_batch != base[0].effective.global_batch:
        return "its steps held another number of samples"
    return "" if len(base) < 2 else _why_unlike(runs, base)


def _why_unlike(runs: Sequence[Record], base: Sequence[Record]) -> str:
    """Compare the mean of the first losses, since a change may draw other random numbers."""
    count = min(len(run.losses.first) for run in [*runs, *base])
    if count < FEWEST_LOSSES:
        return "its losses could not be seen"
    mine, theirs = (
        np.array([r.losses.first[:count] for r in side], float) for side in (runs, base)
    )
    is_known = np.isfinite(theirs).all(axis=0)  # with fp16, a scaled loss may overflow
    if is_known.sum() < FEWEST_LOSSES:
        return "its losses could not be seen"
    mine = mine[:, is_known]
    theirs = theirs[:, is_known]
    # Second differences leave the noise between batches, and not the fall of the loss.
    noise = np.diff(theirs, 2).std() / np.sqrt(6)
    between_runs = np.ptp(theirs.mean(axis=1))
    allowed = 3 * noise * np.sqrt(2 / is_known.sum()) + 3 * between_runs
    if abs(mine.mean() - theirs.mean()) <= allowed + LOSS_TOLERANCE * abs(theirs).mean():
        return ""
    return f"its first losses differ: {mine.mean():.4g} against {theirs.mean():.4g}, on average"


def fresh_rounds(paces: Sequence[float], base_paces: Sequence[float]) -> int:
    """The rounds that would confirm a gain, even if half of it was luck. Paces are seconds."""
    half_the_gain = (geometric_mean(base_paces) / geometric_mean(paces)) ** 0.5 - 1
    needed = repeats_to_settle([(paces, base_paces)], half_the_gain) or 0
    return min(max(needed, FEWEST_FRESH_ROUNDS), MOST_FRESH_ROUNDS)


def seconds_to_repay(runs: Sequence[Record], base: Sequence[Record]) -> float | None:
    """How long a job must train without compiling, before compiling would have been quicker."""
    saved = 1 - fmean(map(pace_of, runs)) / fmean(map(pace_of, base))
    if not cold(runs) or saved <= 0:
        return None
    extra = fmean(r.clocks.warmup or 0 for r in cold(runs)) - fmean(
        r.clocks.warmup or 0 for r in base
    )
    return max(0, extra) / saved
