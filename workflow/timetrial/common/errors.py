"""Errors that the user can fix. They are shown as one message, with no traceback."""

import errno
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import SequenceMatcher, get_close_matches

from timetrial.common.messages import listed

MOST_CHOICES_LISTED = 60  # more than any settings have keys
MOST_COMPARED = 10
LONG_WORD = 8  # letters
FILLERS = ("n", "num", "max", "total", "train", "use", "name", "image", "object", "semantic")
FULL_DISK = "the disk is full. No record is lost: make room, and run the same command again."


class InputError(ValueError):
    """The message names the cause and the fix."""


def suggest(
    typed: object, choices: Iterable[str], otherwise: str | None = None, cutoff: float = 0.4
) -> str:
    """A sentence that offers the choice that was meant. With none, `otherwise`, or else a list."""
    by_lower = {choice.lower(): choice for choice in choices}
    word = str(typed).lower()
    alike = get_close_matches(word, by_lower, n=MOST_COMPARED, cutoff=cutoff)
    meant = [choice for choice in alike if _is_misspelt(word, choice)]
    if meant := meant or [choice for choice in alike if _is_short_for(word, choice)]:
        return f"Did you mean '{by_lower[meant[0]]}'?"
    return otherwise or f"Choose from {listed(by_lower.values(), MOST_CHOICES_LISTED)}."


def _is_misspelt(typed: str, choice: str) -> bool:
    """Whether one letter differs, or two in a long word. Words that merely rhyme differ in more."""
    first, second = (re.sub(r"[\W_]", "", text) for text in (typed, choice))
    shared = sum(block.size for block in SequenceMatcher(None, first, second).get_matching_blocks())
    differing = max(len(first), len(second)) - shared
    if shared >= LONG_WORD and first[0] == second[0]:
        return differing <= 2
    return differing <= 1 and shared >= 2


def _is_short_for(typed: str, choice: str) -> bool:
    """Whether each typed word starts one of the choice's, as `seq_len` and `sequence_length`."""
    theirs = re.split(r"[\W_]+", choice)
    ours = [word for word in re.split(r"[\W_]+", typed) if word in theirs or word not in FILLERS]
    are_starts = all(any(each.startswith(word) for each in theirs) for word in ours)
    return are_starts and len("".join(ours)) >= 3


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
