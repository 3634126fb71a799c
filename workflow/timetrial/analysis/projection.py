"""From a short stretch of a job to the whole of it."""

import math

from timetrial.records.format import Record
from timetrial.records.protocol import SECONDS_WORTH_SAVING


def projected_seconds(stretch: Record, checkpoint_minutes: float, share: float = 1) -> float:
    """A job of that share of the steps, if it keeps the stretch's pace. Fixed costs stay fixed.

    A workload with a quality target is taken to the end of its schedule.
    """
    clocks, effective, splits = stretch.clocks, stretch.effective, stretch.dataset.splits
    workload, batch = stretch.settings["workload"], effective.global_batch or 1
    steps = effective.steps or 0
    training = share * steps * batch / (stretch.samples_per_second or math.nan)
    evaluations = share
    if workload.get("quality_target") and share == 1:
        between = workload.get("eval_every") or splits["train"].samples // batch
        evaluations = math.ceil(steps / between)
    evaluation = (
        (clocks.evaluation or 0) * splits["val"].samples / (stretch.quality.samples or math.nan)
    )
    saves = training // (checkpoint_minutes * 60) + (training > SECONDS_WORTH_SAVING)
    saving = (clocks.checkpoint or 0) / (stretch.checkpoints or 1)
    fixed = (clocks.startup or 0) + (clocks.warmup or 0)
    return fixed + training + evaluations * evaluation + saves * saving
