"""What an encoder is: a function from one example to the arrays that a model trains on."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from timetrial.data.examples.reading import Example


class Sample(NamedTuple):
    fields: dict[str, Sequence[int] | np.ndarray]
    reference: Any = None  # what the prediction is scored against, if the fields do not say
    is_truncated: bool = False


class UnusableError(Exception):
    """The example is skipped. The message says why."""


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
