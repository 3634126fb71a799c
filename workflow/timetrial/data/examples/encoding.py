"""What an encoder is: a function from one example to the arrays that a model trains on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from timetrial.data.examples.reading import Example


class Part(NamedTuple):
    whole: np.ndarray
    start: int
    end: int


@dataclass
class Joined:
    """Values that are made of parts of arrays which many samples share."""

    parts: list[Part]


class Sample(NamedTuple):
    fields: dict[str, Sequence[int] | np.ndarray | Joined]
    reference: Any = None  # what the prediction is scored against, if the fields do not say
    is_truncated: bool = False
    notes: Sequence[str] = ()  # what was changed or left out, each without its full stop


class UnusableError(Exception):
    """The example is skipped. The message says why, and `fix` what to do if half of them are."""

    def __init__(self, reason: str, fix: str = "Check them, and the dataset's 'columns'.") -> None:
        super().__init__(reason)
        self.fix = fix


class TooLongError(UnusableError):
    FIX = "Raise the workload's 'sequence_length'"

    def __init__(self, reason: str, tokens: int) -> None:
        super().__init__(reason, self.FIX)
        self.tokens = tokens


Encoder = Callable[[Example], list[Sample]]


def text_in(cell: Any, role: str) -> str:
    if isinstance(cell, list | dict | bytes):
        raise UnusableError(f"its {role} is a {type(cell).__name__}, not text")
    if cell is None or cell != cell or not (text := str(cell).strip()):  # NaN differs from itself
        raise UnusableError(f"its {role} is empty")
    return text.encode(errors="replace").decode()  # JSON can hold half of an emoji


def context_of(example: Example) -> str | None:
    return text_in(example.context, "context") if str(example.context or "").strip() else None


def prompt_of(example: Example) -> str:
    return "\n\n".join(filter(None, [text_in(example.input, "input"), context_of(example)]))
