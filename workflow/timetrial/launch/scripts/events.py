"""The batches and model calls of each step, from the hook's list of events."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal, NamedTuple

# As in measure/hook/events.py, which can import nothing of ours.
BATCH = 0
CALL = 1
END_OF_DATA = 3
WIDTH = 6


class Axis(NamedTuple):
    """Which size of a model's input is the batch size."""

    number: int
    basis: Literal["known", "usual", "unknown"]  # tokens usually have the batch first

    @property
    def is_sequence(self) -> bool:
        """Whether the input's other size is a number of tokens or time steps."""
        return self.number == 1 or self.basis == "usual"


@dataclass
class Batch:
    dataset: int
    size: int  # 0 if the loader does not make the batch itself
    wait: float
    arrived: float = 0  # by the hook's clock
    is_evaluated: bool = False  # a model took it without training on it
    is_trained: bool = False


@dataclass
class Call:
    """A call of a model with gradients on."""

    model: int
    sizes: tuple[int, int]  # of its input's first two axes
    backward_pass: int  # 0 if none reached it, and negative if only `autograd.grad` did
    is_repeated: bool  # its input was the very tensor of the call before


@dataclass
class Step:
    batches: list[Batch] = field(default_factory=list)  # of the loaders that do not evaluate
    calls: list[Call] = field(default_factory=list)  # that were trained on


def steps_of(report: dict[str, Any], first: int, last: int) -> list[Step]:
    """The steps from `first` up to `last`, without what was done for evaluation."""
    numbers = report["events"]
    steps = []
    latest = None
    for start, end in pairwise(report["step_ends"][first : last + 1]):
        step = Step()
        for place in range(start, end, WIDTH):
            kind, source, *values = numbers[place : place + WIDTH]
            if kind == BATCH:
                size, wait, has_gradients, arrived = values
                latest = Batch(
                    int(source), int(size), wait, arrived, is_evaluated=not has_gradients
                )
                step.batches.append(latest)
                continue
            if kind == END_OF_DATA:
                if latest and latest.is_evaluated:  # the training that follows is on other data
                    latest = None
                continue
            rows, columns, backward_pass, is_repeated = map(int, values)
            if kind == CALL:
                call = Call(int(source), (rows, columns), backward_pass, bool(is_repeated))
                step.calls.append(call)
            if latest and backward_pass:
                latest.is_trained = True
            elif latest:
                latest.is_evaluated = True
        steps.append(step)
    _leave_out_evaluation(steps)
    return steps


def _leave_out_evaluation(steps: list[Step]) -> None:
    balance = Counter[int]()  # a dataset's evaluated batches, less its trained ones
    for step in steps:
        for batch in step.batches:
            if batch.is_trained:
                balance[batch.dataset] -= 1
            elif batch.is_evaluated:
                balance[batch.dataset] += 1
    if not any(call.backward_pass for step in steps for call in step.calls):
        balance.clear()  # the model that trains was not seen, so any loader may feed it
    for step in steps:
        step.batches = [batch for batch in step.batches if balance[batch.dataset] <= 0]
        # Beside `backward`, `autograd.grad` serves an attack or a penalty. Alone, it trains.
        trained = [call for call in step.calls if call.backward_pass > 0]
        trained = trained or [call for call in step.calls if call.backward_pass]
        if step is steps[-1]:  # a GAN's generator was stopped before its backward pass
            seen = {call.model for call in trained}
            trained += [call for call in step.calls if call.model not in seen]
        step.calls = trained
