"""Contestants that take short turns, so that a noisy spell hits all of them alike.

Each has a process of its own, because a recipe's switches hold for a whole process.
"""

import multiprocessing
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection

import mpmath
import numpy as np

SECONDS_PER_TURN = 0.5
SECONDS_TO_SETTLE = 0.03  # for the last contestant's threads to stop spinning

Train = Callable[[int], float]  # takes that many steps, and returns their seconds
Entry = Callable[[], Train]


def race(
    entries: Mapping[str, Entry], rounds: int, each: int = 0, set_up: dict[str, float] | None = None
) -> dict[str, np.ndarray]:
    """Seconds a step, for each contestant and round. A turn is `each` steps, or half a second.

    With `set_up`, they get ready one after another, and it gets the seconds of each. On a GPU,
    they would otherwise disturb each other's autotuning.
    """
    context = multiprocessing.get_context("spawn")
    lines = {}
    processes = []
    try:
        for name, entry in entries.items():
            lines[name], theirs = context.Pipe()
            processes.append(context.Process(target=_serve, args=(entry, theirs)))
            processes[-1].start()
            theirs.close()
        for name, line in lines.items():
            line.recv()  # its imports are done
            start = time.perf_counter()
            line.send("get ready")
            if set_up is not None:
                line.poll(None)
                set_up[name] = time.perf_counter() - start
        for line in lines.values():
            line.recv()

        def turn(name: str, steps: int) -> float:
            time.sleep(SECONDS_TO_SETTLE)
            lines[name].send(steps)
            return lines[name].recv() / steps

        steps = {name: each or max(2, round(SECONDS_PER_TURN / turn(name, 2))) for name in lines}
        seconds = {name: np.zeros(rounds) for name in lines}
        shuffler = np.random.RandomState(0)
        for number in range(rounds):
            for name in shuffler.permutation(list(lines)):
                seconds[name][number] = turn(name, steps[name])
        return seconds
    finally:
        for line in lines.values():
            line.close()
        for process in processes:
            process.join()


def _serve(entry: Entry, line: Connection) -> None:
    multiprocessing.set_start_method(None, force=True)  # loaders keep their usual one
    line.send("imported")
    line.recv()
    train = entry()
    line.send(train(2))
    try:
        while True:
            line.send(train(line.recv()))
    except EOFError:
        return


def gain(slower: np.ndarray, faster: np.ndarray) -> str:
    """The geometric mean of the rounds' ratios, with its 95% interval."""
    logs = np.log(slower / faster)
    margin = _t_95(len(logs) - 1) * logs.std(ddof=1) / np.sqrt(len(logs))
    value, low, high = np.exp(logs.mean() + np.array([0, -margin, margin]))
    return f"{value:.2f}× ({low:.2f}–{high:.2f})"


def mean(seconds: np.ndarray) -> float:
    return float(np.exp(np.log(seconds).mean()))


def _t_95(freedom: int) -> float:
    """Student's t for a 95% interval. mpmath comes with torch, and the kit has no scipy."""

    def tails(t: float) -> float:
        return mpmath.betainc(freedom / 2, 0.5, 0, freedom / (freedom + t * t), regularized=True)

    return float(mpmath.findroot(lambda t: tails(t) - 0.05, (1.9, 13), solver="ridder"))
