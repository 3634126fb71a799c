"""Short measurements after the run: FLOPs, compute alone, input alone, and the hardware's peak."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from timetrial.measure.clocks import phase
from timetrial.measure.recipes import DTYPES
from timetrial.measure.run import Run
from timetrial.measure.team import Team
from timetrial.tasks.parts.ranks import with_divisors

SHARE_OF_TRAINING = 0.03
SECONDS = (0.2, 10)  # for each probe: at least, and at most
BATCHES_FOR_EACH_WORKER = 4  # with fewer, the wait for the first would count too much
MATRIX_SIDES = (256, 512, 1024, 2048, 4096, 8192)
SECONDS_FOR_A_PRODUCT = 0.01
PRODUCT_TRIES = 3


def probe(run: Run) -> Iterator[None]:
    """It fills the record in, and yields after each probe. The model is of no use afterwards."""
    trainer, team, probes = run.trainer, run.team, run.record.probes
    budget = min(max(SECONDS[0], SHARE_OF_TRAINING * run.seconds["train"]), SECONDS[1])
    batch, step = run.spec.work.batch_size, next(run.steps(0, 1))

    def compute(count: int) -> None:
        with trainer.without_reducing():
            for _ in range(count):
                trainer.step(step, lr=0)

    def fetch(count: int) -> None:
        deque(run.steps(run.trace.done, run.trace.done + count), maxlen=0)

    compute(1)  # after evaluation, caches and the allocator are cold
    probes.compute_samples_per_second = _rounded(batch / _seconds_each(compute, budget, team))
    yield
    fetch(1)  # the epoch's shuffle
    workers = 0 if run.feeder.decoded else trainer.choices.loader_workers
    fewest = max(1, workers * BATCHES_FOR_EACH_WORKER)
    probes.input_samples_per_second = _rounded(
        batch / _seconds_each(fetch, budget / 2, team, fewest)
    )
    yield
    with trainer.choices.autocast(team.device):
        flops = forward_flops(trainer.task, trainer.model, step[0].content)
    probes.forward_flops_per_sample = _rounded(flops / len(step[0].indices))
    yield
    effective = run.record.effective
    # The convolutions' TF32 counts too, or a CNN could seem to pass the peak.
    in_convolutions = effective["tf32_cudnn"] and not run.spec.work.reads_text
    torch.backends.cuda.matmul.allow_tf32 = effective["tf32_matmul"] or in_convolutions
    probes.matmul_flops_per_second = _rounded(matmul_peak(DTYPES[effective["precision"]], team))
    yield


@torch.no_grad()
def forward_flops(task: ModuleType, model: nn.Module, content: dict[str, Any]) -> int:
    """In convolutions and matrix products, with a multiply-add as two."""
    (content,) = with_divisors(task, model, [content], alone=True)
    # The counter does not know every fused attention kernel, and cannot see into compiled code.
    with (
        torch.compiler.set_stance("force_eager"),
        sdpa_kernel(SDPBackend.MATH),
        FlopCounterMode(display=False) as counter,
    ):
        task.loss(model, content)
    return counter.get_total_flops()


def matmul_peak(dtype: torch.dtype, team: Team) -> float:
    """The best FLOPs a second of square products, with all ranks at work together."""
    best = 0.0
    for side in MATRIX_SIDES:
        left, right, result = torch.randn(3, side, side, dtype=dtype, device=team.device)

        def multiply(count: int, operands: Any = (left, right), out: Any = result) -> None:
            for _ in range(count):
                torch.mm(*operands, out=out)

        budget = 2 * SECONDS_FOR_A_PRODUCT
        seconds = min(_seconds_each(multiply, budget, team) for _ in range(PRODUCT_TRIES))
        best = max(best, 2 * side**3 * team.size / seconds)
        if seconds > SECONDS_FOR_A_PRODUCT:
            break
    return best


def _seconds_each(work: Callable[[int], None], budget: float, team: Team, count: int = 1) -> float:
    """Do more and more of the work, until that fills most of the budget. All ranks agree."""
    while True:
        clock: dict[str, float] = {}
        with phase("probe", clock, team):
            work(count)
        if clock["probe"] >= 0.6 * budget:
            return clock["probe"] / count
        count = math.ceil(count * min(100, budget / clock["probe"]))


def _rounded(value: float) -> float:
    return float(f"{value:.6g}")
