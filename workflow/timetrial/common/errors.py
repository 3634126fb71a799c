"""Errors that the user can fix. They are shown as one message, with no traceback."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

from timetrial.common.messages import listed

MOST_CHOICES_LISTED = 20
FULL_DISK = "the disk is full. No record is lost: make room, and run the same command again."


class InputError(ValueError):
    """The message names the cause and the fix."""


def suggest(
    typed: object, choices: Iterable[str], otherwise: str | None = None, cutoff: float = 0.6
) -> str:
    """A sentence that offers the nearest choice. With none near, `otherwise`, or else a list."""
    by_lower = {choice.lower(): choice for choice in choices}
    if near := get_close_matches(str(typed).lower(), by_lower, n=1, cutoff=cutoff):
        return f"Did you mean '{by_lower[near[0]]}'?"
    return otherwise or f"Choose from {listed(by_lower.values(), MOST_CHOICES_LISTED)}."


def require_choice(typed: str, choices: Iterable[str], what: str) -> str:
    names = list(choices)
    if typed not in names:
        raise InputError(f"unknown {what} '{typed}'. {suggest(typed, names)}")
    return typed


@contextmanager
def about(prefix: str) -> Iterator[None]:
    """Put the key or file that an error is about in front of its message."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{prefix}{error}") from None


@contextmanager
def exit_on_input_error() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise SystemExit(f"Error: {error}") from None
    except OSError as error:
        if is_full_disk(error):
            raise SystemExit(f"Error: {FULL_DISK}") from None
        raise


def says_out_of_memory(message: str) -> bool:
    signs = ("out of memory", "can't allocate memory", "not enough memory")
    codes = ("alloc_failed", "allocation_failed", "out_of_device_memory")  # cuBLAS, cuDNN, Intel
    names = ("memoryerror", "resource_exhausted", "resourceexhausted")  # Python, JAX, TensorFlow
    return any(sign in message.lower() for sign in signs + codes + names)


def is_full_disk(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
