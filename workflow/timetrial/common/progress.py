"""Say how far long work has come. Work that ends within ten seconds says nothing."""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from timetrial.common.messages import say

SECONDS_BETWEEN_REPORTS = 10

Value = TypeVar("Value")


@dataclass
class _Count:
    what: str = ""
    total: int | None = None
    done: int = 0

    def __str__(self) -> str:
        of_total = f" of {self.total:,}" if self.total else ""
        return f", and {self.done:,}{of_total} {self.what} are done" if self.what else ""


_count = _Count()


@contextmanager
def showing_progress(work: str) -> Iterator[None]:
    """A thread speaks, so that one long call, such as parsing a large file, is not silent."""
    start = time.monotonic()
    ended = threading.Event()

    def report() -> None:
        while not ended.wait(SECONDS_BETWEEN_REPORTS):
            say(f"{work}: {time.monotonic() - start:.0f} s have passed{_count}.")

    reporter = threading.Thread(target=report, daemon=True)
    reporter.start()
    try:
        yield
    finally:
        ended.set()
        reporter.join()


def counting(values: Iterable[Value], what: str, total: int | None = None) -> Iterator[Value]:
    """Pass the values on, and count them for `showing_progress`."""
    _count.what, _count.total, _count.done = what, total, 0
    try:
        for value in values:
            yield value
            _count.done += 1
    finally:
        _count.what = ""
