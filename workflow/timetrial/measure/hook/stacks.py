"""Sample a profiled run's Python stack, to name the code behind its waits and pauses.

torch.profiler sees neither a loader's workers, nor what happens only every few hundred steps.
"""

from __future__ import annotations

import os
import sys
import threading
import time
from collections import defaultdict
from typing import Any, Callable

from .places import Place, is_users
from .process import Process
from .wrapping import wrap

SECONDS_BETWEEN_SAMPLES = 0.002
SECONDS_BETWEEN_REPORTS = 0.25  # of a worker, which may be ended at any moment
SWITCH_SECONDS = 1e-5  # or a sample would wait until Python code calls into a library
CONTAINERS = ("Compose", "Sequential", "RandomApply", "RandomChoice", "RandomOrder", "OneOf")


class Stacks:
    """A call is (name, file, the line of its `def`, the line that it is at)."""

    def __init__(self, process: Process) -> None:
        self.process = process
        self.input: dict[Any, float] = defaultdict(float)  # seconds, by the call that was loading
        self.steps: list[dict[Any, float]] = [defaultdict(float)]  # by the user's calls
        self._sampled_pid: int | None = None
        self._is_on = False

    def install(self, torch: Any) -> None:
        fetch = torch.utils.data._utils.fetch
        self._fetch_file = fetch.__file__
        self._is_worker = torch.utils.data.get_worker_info
        for fetcher in (fetch._MapDatasetFetcher, fetch._IterableDatasetFetcher):
            wrap(fetcher, "fetch", self._fetch)

    def start(self) -> None:
        """Sample the thread that calls this."""
        self._is_on = True
        if self._sampled_pid != os.getpid():
            self._sampled_pid = os.getpid()
            self.input.clear()  # a worker has inherited its parent's
            sys.setswitchinterval(SWITCH_SECONDS)
            threading.Thread(target=self._follow, args=[threading.get_ident()], daemon=True).start()

    def end_step(self) -> None:
        if self._is_on:
            self.steps.append(defaultdict(float))

    def stop(self) -> None:
        if self._is_on:
            self._is_on = False
            self._send(self.steps)

    def _fetch(self, real: Callable[..., Any], *words: Any) -> Any:
        batch = real(*words)  # a worker's first batch may hold imports
        if self._sampled_pid != os.getpid() and self._is_worker():
            self.start()
        return batch

    def _send(self, steps: list[dict[Any, float]]) -> None:
        by_step = [list(step.copy().items()) for step in steps]
        self.process.send("stacks", {"input": list(self.input.copy().items()), "steps": by_step})

    def _follow(self, thread: int) -> None:
        last = reported = time.perf_counter()
        while True:
            time.sleep(SECONDS_BETWEEN_SAMPLES)
            now = time.perf_counter()
            if self._is_on:
                self._note(sys._current_frames().get(thread), now - last)
            last = now
            if self._is_worker() and now > reported + SECONDS_BETWEEN_REPORTS:
                reported = now
                self._send([])

    def _note(self, frame: Any, seconds: float) -> None:
        frames = []  # the innermost first
        while frame and frame.f_code.co_filename != self._fetch_file:
            frames.append(frame)
            frame = frame.f_back
        if frame and frames:
            self.input[_call(next(filter(_is_worth_naming, frames), frames[-1]))] += seconds
        elif not (frame or any(map(_is_waiting_for_a_worker, frames))):
            own = (each for each in reversed(frames) if is_users(each.f_code.co_filename))
            self.steps[-1][tuple(map(_call, own))] += seconds


def _is_waiting_for_a_worker(frame: Any) -> bool:
    return frame.f_code.co_name == "_try_get_data"


def _is_worth_naming(frame: Any) -> bool:
    """The user's own code, or one of a library's transforms."""
    code = frame.f_code
    if is_users(code.co_filename):
        return not code.co_name.startswith("<") or code.co_name == "<lambda>"
    if code.co_name not in ("forward", "__call__"):
        return False
    kind = type(frame.f_locals.get("self"))
    return "transform" in kind.__module__ and kind.__name__ not in CONTAINERS


def _call(frame: Any) -> tuple[str, str | None, int | None, int | None]:
    code = frame.f_code
    name = code.co_name
    if code.co_varnames[:1] == ("self",):
        name = f"{type(frame.f_locals.get('self')).__name__}.{name}"
    if not is_users(code.co_filename):
        return name, None, None, None
    return name, Place(code.co_filename, 0).file, code.co_firstlineno, frame.f_lineno
