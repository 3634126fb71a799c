"""The recipe key `cuda_graph`: capture the whole step once for each shape, and replay it.

A replay starts all of a step's kernels in one call, so the GPU no longer waits for Python.
"""

import traceback
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import torch

from timetrial.common.errors import InputError
from timetrial.launch.channel import CAPTURE_FAILED
from timetrial.measure.device import Device
from timetrial.measure.input.order import Batch
from timetrial.measure.input.pipeline import InputPipeline
from timetrial.measure.step import Step, Trainer
from timetrial.measure.timing import Shares

MOST_GRAPHS = 32
MOST_QUEUED = 8
SURVEYED_STEPS = 500
# The graphs keep one step's memory for good. Evaluation and eager steps need theirs beside it.
ROOM_IN_STEPS = 2.5
LOSS_TOLERANCE = 0.01
UPDATE_TOLERANCE = 0.05  # some kernels add in another order each time


class Graph(NamedTuple):
    inputs: Step  # a replay reads these tensors, and no others
    replay: Callable[[], None]
    loss: torch.Tensor
    marks: "PhaseMarks"  # each replay records their events, which must therefore stay alive
    shares: Shares  # of a replay's time, by phase

    def run(self, step: Step) -> torch.Tensor:
        for fixed, batch in zip(self.inputs, step, strict=True):
            for target, source in zip(fixed.tensors(), batch.tensors(), strict=True):
                target.copy_(source)
        self.replay()
        return self.loss


class Outcome(NamedTuple):
    """What one step did."""

    loss: float
    moments: torch.Tensor  # for each weight, the norm of the optimiser's mean gradient
    change: float  # the norm of the change of all weights

    def is_near(self, eager: "Outcome") -> bool:
        return (
            abs(self.loss - eager.loss) <= LOSS_TOLERANCE * abs(eager.loss)
            and abs(self.change - eager.change) <= UPDATE_TOLERANCE * eager.change
            and bool(self.moments.dist(eager.moments) <= UPDATE_TOLERANCE * eager.moments.norm())
        )


class PhaseMarks:
    """Takes the timer's place during a capture, and puts an event between the graph's phases."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._marks: list[tuple[str, Any]] = []

    def end(self, phase: str) -> None:
        event = self._device.new_graph_event()
        event.record()
        self._marks.append((phase, event))

    def shares(self) -> Shares:
        """Those of the latest replay, which must have finished."""
        times = defaultdict[str, float](float)
        for (_, before), (phase, after) in pairwise(self._marks):
            times[phase] += before.elapsed_time(after)
        return {phase: time / sum(times.values()) for phase, time in times.items()}


class GraphedTrainer(Trainer):
    """A step whose shape has no graph runs eagerly."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.graphs: dict[str, Graph] = {}
        self._queued = deque[Any]()
        self._rate = torch.zeros((), device=self.world.device.handle)  # a float would be frozen
        for group in self.optimizer.param_groups:
            group.update(lr=self._rate, capturable=True)

    def set_rate(self, lr: float) -> None:
        self._rate.fill_(lr)

    def update(self, step: Step) -> torch.Tensor:
        if not (graph := self.graphs.get(shape_of(step))):
            return super().update(step)
        loss = graph.run(step)
        self.timer.end(graph.shares)
        self._limit_the_queue()
        return loss

    def _limit_the_queue(self) -> None:
        """The host could queue hundreds of replays, each with a batch in pinned and GPU memory."""
        self._queued.append(self.world.device.new_event())
        self._queued[-1].record()
        if len(self._queued) > MOST_QUEUED:
            self._queued.popleft().synchronize()  # the later ones keep the GPU at work

    def drop_graphs(self) -> None:
        self.graphs = {}
        self.world.device.release_memory()

    def capture(self, data: InputPipeline) -> str | None:
        """Capture the schedule's shapes, and check each against an eager step.

        Returns why there are no graphs, if so. It leaves the optimiser's state to be reset.
        """
        device = self.world.device
        steps = steps_to_capture(data)
        if not self._has_room(steps[0]):
            return "the GPU has too little memory to spare"
        weights = [each.detach().clone() for each in self._trained()]
        graphs = {}
        with device.capturing() as record:
            for step in steps:
                eager = self._outcome(partial(super().update, step), weights)
                graph = self._captured(step, record)
                if not self._outcome(partial(graph.run, step), weights).is_near(eager):
                    return "a replay did not give the result of an eager step"
                graphs[shape_of(step)] = graph._replace(shares=graph.marks.shares())
        self.graphs = graphs
        return None

    def _has_room(self, largest: Step) -> bool:
        device = self.world.device
        self.step(largest, lr=0)  # cuDNN's autotuning takes memory that no later step needs
        before = device.peak_bytes(reset=True) or 0
        self.step(largest, lr=0)
        self.replay_bytes = (device.peak_bytes() or 0) - before
        device.release_memory()
        free = device.free_bytes()
        copy_of_weights = sum(each.nbytes for each in self._trained())
        return free is None or free >= ROOM_IN_STEPS * self.replay_bytes + copy_of_weights

    def _captured(self, step: Step, record: Callable[..., Any]) -> Graph:
        """The inputs start as zeros, so that the check fails if a replay misses a new batch."""
        inputs = [batch.changed(torch.zeros_like) for batch in step]
        marks = PhaseMarks(self.world.device)

        def marked_update() -> torch.Tensor:
            marks.end("copy")
            return Trainer.update(self, inputs)

        with self._timed_by(marks):
            try:
                replay, loss = record(marked_update)
            except RuntimeError as error:  # CUDA may now be unusable, so the run starts again
                traceback.print_exc()
                raise InputError(CAPTURE_FAILED) from error
        return Graph(inputs, replay, loss, marks, {})

    @contextmanager
    def _timed_by(self, marks: Any) -> Iterator[None]:
        timer = self.timer
        self.timer = marks
        try:
            yield
        finally:
            self.timer = timer

    def _outcome(self, update: Callable[[], torch.Tensor], weights: list[torch.Tensor]) -> Outcome:
        """Take the first step of training with the same random numbers, and undo it."""
        self.reset_optimizer()
        torch.manual_seed(0)
        self.set_rate(self.training.lr)
        loss = update().item()
        trained = [each.detach() for each in self._trained()]
        changes = torch.stack(list(map(torch.dist, trained, weights)))
        for weight, before in zip(trained, weights, strict=True):
            weight.copy_(before)
        states = self.optimizer.state.values()
        means = [state.get("exp_avg", state.get("momentum_buffer")) for state in states]
        moments = torch.stack([each.norm().float() for each in means])
        return Outcome(loss, moments, changes.norm().item())

    def _trained(self) -> list[torch.Tensor]:
        return [each for group in self.optimizer.param_groups for each in group["params"]]


def shape_of(step: Step) -> str:
    """All that a graph fixes: the shapes of the tensors, and the other values."""
    return str([_fixed_in(batch) for batch in step])


def _fixed_in(batch: Batch) -> dict[str, Any]:
    return {name: getattr(value, "shape", value) for name, value in batch.content.items()}


def steps_to_capture(data: InputPipeline) -> list[Step]:
    """The longest step, whose memory the others then share, and one of each common shape."""
    if not data.examples:
        return list(data.steps(0, 1))
    longest = data.examples.longest_step(data.training.steps)
    (first,) = data.steps(longest, longest + 1)
    examples: dict[str, Step] = {}
    counts = Counter[str]()
    for step in data.steps(0, min(data.training.steps, SURVEYED_STEPS)):
        examples.setdefault(shape_of(step), step)
        counts[shape_of(step)] += 1
    del counts[shape_of(first)]
    return [first, *(examples[shape] for shape, _ in counts.most_common(MOST_GRAPHS - 1))]
