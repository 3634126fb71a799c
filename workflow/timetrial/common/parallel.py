"""Work on all cores, with only a few results in memory at a time."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from typing import TypeVar

from timetrial.common.machine import usable_cores

IMAGES_PER_TASK = 32
MOST_PROCESSES = 64  # beyond that, the one process that collects the results is the limit

Piece = TypeVar("Piece")
Result = TypeVar("Result")


def in_order(
    pool: Executor, work: Callable[[Piece], Result], pieces: Iterable[Piece], ahead: int
) -> Iterator[Result]:
    """Unlike `pool.map`, it starts at most `ahead` pieces before their results are asked for."""
    started: deque[Future[Result]] = deque()
    for piece in pieces:
        started.append(pool.submit(work, piece))
        if len(started) > ahead:
            yield started.popleft().result()
    while started:
        yield started.popleft().result()


def on_all_cores(
    work: Callable[[Sequence[Piece]], Result], images: Sequence[Piece]
) -> Iterator[Result]:
    """In processes, because for small images most of the time is spent in Python."""
    starts = range(0, len(images), IMAGES_PER_TASK)
    slices = (images[start : start + IMAGES_PER_TASK] for start in starts)
    processes = min(usable_cores(), len(starts), MOST_PROCESSES)
    if processes < 2:
        yield from map(work, slices)
        return
    with ProcessPoolExecutor(processes, initializer=_end_with_parent) as pool:
        yield from in_order(pool, work, slices, 2 * processes)


def _end_with_parent() -> None:
    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()
