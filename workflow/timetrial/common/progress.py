"""Progress bars. Work that ends soon shows none."""

import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from tqdm import tqdm

# The seconds before a bar is first drawn, and between two drawings.
IN_A_TERMINAL = 1, 0.2
IN_A_LOG = 30, 30

Value = TypeVar("Value")


def progress_bar(
    what: str, total: int | None = None, unit: str = "", done: int = 0, **options: Any
) -> "tqdm[Any]":
    delay, interval = IN_A_TERMINAL if sys.stderr.isatty() else IN_A_LOG
    if not total and not unit:
        options["bar_format"] = "{desc}: {elapsed}"
    timing: dict[str, Any] = {"delay": delay, "mininterval": interval, "miniters": 0}
    return tqdm(
        desc=what,
        total=total or None,
        unit=f" {unit}",
        initial=done,
        leave=False,
        **timing,
        **options,
    )


def counting(values: Iterable[Value], what: str, total: int | None = None) -> Iterator[Value]:
    """Pass the values on, with a bar for how many are done."""
    with progress_bar("", total, what) as bar:
        for value in values:
            yield value
            bar.update()


@contextmanager
def showing_progress(work: str) -> Iterator[None]:
    """Show the time that has passed, so that one long call, such as parsing, is not silent."""
    ended = threading.Event()

    def tick() -> None:
        with progress_bar(work) as bar:
            while not ended.wait(bar.mininterval):
                bar.update(0)

    ticker = threading.Thread(target=tick, daemon=True)
    ticker.start()
    try:
        yield
    finally:
        ended.set()
        ticker.join()
