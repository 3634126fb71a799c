"""Project the duration of a whole job from a short forecast run."""

import math

from timetrial.records.format import Record
from timetrial.records.protocol import SECONDS_WORTH_SAVING


def projected_seconds(run: Record, checkpoint_minutes: float, share: float = 1) -> float:
    """The seconds that `share` of the job takes at this run's pace. Fixed costs stay fixed.

    A workload with a quality target is taken to the end of its schedule.
    """
    clocks, effective, splits = run.clocks, run.effective, run.dataset.splits
    workload, batch = run.settings["workload"], effective.global_batch or 1
    steps = effective.steps or 0
    training = share * steps * batch / (run.samples_per_second or math.nan)
    evaluations = share
    if workload.get("quality_target") and share == 1:
        between = workload.get("eval_every") or splits["train"].samples // batch
        evaluations = math.ceil(steps / between)
    evaluated = run.quality.samples or math.nan
    evaluation = (clocks.evaluation or 0) * splits["val"].samples / evaluated
    saves = training // (checkpoint_minutes * 60) + (training > SECONDS_WORTH_SAVING)
    saving = (clocks.checkpoint or 0) / (run.checkpoints or 1)
    fixed = (clocks.startup or 0) + (clocks.warmup or 0)
    return fixed + training + evaluations * evaluation + saves * saving
