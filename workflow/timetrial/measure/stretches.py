"""How much of a workload a trial or a forecast does.

Both take the first steps of the real schedule, so the learning rate rises as slowly.
"""

import math

from timetrial.study.spec import Spec

TRIAL_STEPS = {"cpu": 3, "cuda": 60, "mps": 20}
TRIAL_EVALUATION_BATCHES = {"cpu": 1, "cuda": 20, "mps": 5}
FEWEST_SCORED = 256  # with fewer, evaluation's fixed costs would be multiplied too


def steps_to_take(spec: Spec, steps: int) -> int:
    if spec.trial:
        return min(steps, TRIAL_STEPS[spec.target.device])
    return max(1, round(steps * (spec.purpose.forecast or 1)))


def samples_to_score(spec: Spec, samples: int, loader_workers: int) -> int:
    """Whole batches, and one for each worker: a new shape or an idle worker would be multiplied."""
    batch = spec.work.batch_size
    if spec.trial:
        return min(samples, TRIAL_EVALUATION_BATCHES[spec.target.device] * batch)
    wanted = max(FEWEST_SCORED, loader_workers * batch, samples * (spec.purpose.forecast or 1))
    return min(samples, math.ceil(wanted / batch) * batch)
