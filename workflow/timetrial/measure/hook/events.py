"""The batches and model calls of a script, in order. launch/scripts/events.py reads them."""

from __future__ import annotations

from array import array

# Each event is six numbers: its kind, the id of its dataset or model, and four that depend on
# the kind.
BATCH = 0  # its size, or 0 if that is unknown; the seconds of waiting; 1 with gradients; its time
CALL = 1  # two sizes of its input; the backward pass that reached it, or 0; 1 if the input repeats
CALL_WITHOUT_GRADIENTS = 2
END_OF_DATA = 3
WIDTH = 6
BACKWARD_PASS = 4  # the place of that number in a call; it is negative for `autograd.grad`
MOST_IN_A_STEP = 100_000 * WIDTH  # a program that never takes a step must not fill the memory


class Events:
    def __init__(self) -> None:
        self.numbers = array("d")
        self.step_ends = array("q", [0])  # places in `numbers`

    def add(self, event: list[float]) -> int | None:
        """Returns the event's place, or None if it was not kept."""
        place = len(self.numbers)
        if place - self.step_ends[-1] > MOST_IN_A_STEP:
            return None
        self.numbers.fromlist(event)
        return place

    def end_step(self) -> None:
        self.step_ends.append(len(self.numbers))
