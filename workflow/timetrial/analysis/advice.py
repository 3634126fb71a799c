"""What to do about a speedup that is inconclusive."""

import math
from statistics import stdev

from timetrial.analysis.doubts import Advice
from timetrial.analysis.statistics import Pairs, Runs
from timetrial.common.shares import percentage
from timetrial.study.settings import Study

WIDEST_MARGIN = 0.5  # a wider one is not worth suggesting


def advice(study: Study, needed: int, rates: Pairs, workloads: list[str]) -> Advice:
    """The repeats that would settle it or, beyond `max_repeats`, what is noisy and what helps."""
    if needed <= study.max_repeats:
        return Advice(f"up to {needed:,} repeats would settle it")
    most = max(study.max_repeats, *(len(runs) for pair in rates for runs in pair))
    spreads = [(_spread(runs), _spread(base)) for runs, base in rates]
    mine, theirs = noisiest = max(spreads, key=sum)
    where = f" of {workloads[spreads.index(noisiest)]}" if len(workloads) > 1 else ""
    remedies = "Make the runs longer, or use a quieter machine"
    # The repeats that are needed fall with the square of the margin's logarithm.
    margin = (1 + study.margin) ** math.sqrt(needed / most) - 1
    if margin <= WIDEST_MARGIN:
        wider = math.ceil(100 * margin) / 100
        remedies = f"Make the runs longer, use a quieter machine, or set 'margin' to {wider:g}"
    fact = f"the runs{where} vary by {percentage(mine, 2)} "
    fact += f"and the baseline's by {percentage(theirs, 2)}"
    return Advice(f"{fact}, so {most:,} repeats may not settle it. {remedies}", fact)


def _spread(runs: Runs) -> float:
    """The standard deviation of the logarithms, which is about that of the runs as a share."""
    return stdev(map(math.log, runs))
