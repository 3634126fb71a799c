"""What `timetrial tune` promises for three public scripts, against the same edits made by hand."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.bench import Bench, header, row
from benchmarks.public_scripts import SCRIPTS, Script, edited_copy
from benchmarks.turns import gain, mean

SECONDS_PER_TURN = 1.0
ROUNDS_TO_CHOOSE = 3

Changes = tuple[str, ...]


def measure(bench: Bench) -> None:
    if not (clones := os.environ.get("PUBLIC_SCRIPTS")):
        print("Skipped: set PUBLIC_SCRIPTS to a folder with clones of examples and nanoGPT.")
        return
    header("script", "kept", "minutes", "promised", "by hand", "the best", "share of its pace")
    for name in bench.models or SCRIPTS:
        _compare(name, Path(clones), bench)


def tuned(words: Sequence[str], folder: Path) -> pd.DataFrame:
    """The table of `timetrial tune`. What it prints goes to the standard error."""
    command = [sys.executable, "-m", "timetrial", "tune", "--device=cpu", "--csv=tune.csv", *words]
    subprocess.run(command, cwd=folder, stdout=sys.stderr, check=True)
    return pd.read_csv(folder / "tune.csv", index_col="change")


def _compare(name: str, clones: Path, bench: Bench) -> None:
    script = SCRIPTS[name]
    sizes = range(len(script.edits) + 1)
    folders = {
        changes: edited_copy(
            script, clones, bench.folder / "+".join((name, *changes)), changes, bench.cores
        )
        for size in sizes
        for changes in combinations(script.edits, size)
    }
    start = time.monotonic()
    table = tuned(["--", sys.executable, *script.arguments.split()], folders[()])
    minutes = (time.monotonic() - start) / 60
    kept = tuple(change for change in script.edits if table.kept[change])

    with ExitStack() as stack:
        paused = {c: stack.enter_context(_paused(script, folder)) for c, folder in folders.items()}
        seconds = _race(script, paused, ROUNDS_TO_CHOOSE)
        best = min(seconds, key=lambda changes: mean(seconds[changes]))
        # The best of many is flattered, so the figures are from fresh turns.
        seconds = _race(script, {each: paused[each] for each in [(), kept, best]}, bench.rounds)
    whole = table.loc["all"]
    promised = f"{whole.speedup:.2f}× ({whole.ci_low:.2f}–{whole.ci_high:.2f})" if kept else ""
    by_hand = gain(seconds[()], seconds[kept])
    share = gain(seconds[best], seconds[kept])
    row(name, ", ".join(kept), f"{minutes:.0f}", promised, by_hand, ", ".join(best), share)


@contextmanager
def _paused(script: Script, folder: Path) -> Iterator[subprocess.Popen[str]]:
    """The script, run without timetrial, and paused once it has compiled and warmed up."""
    words = [sys.executable, "-u", *script.arguments.split()]
    with subprocess.Popen(
        words, cwd=folder, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            _turn(script, process)
            _turn(script, process)
            yield process
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def _race(
    script: Script, paused: dict[Changes, subprocess.Popen[str]], rounds: int
) -> dict[Changes, np.ndarray]:
    seconds = {changes: np.zeros(rounds) for changes in paused}
    order = list(paused)
    shuffler = np.random.default_rng(0)
    for number in range(rounds):
        shuffler.shuffle(order)
        for changes in order:
            seconds[changes][number] = _turn(script, paused[changes])
    return seconds


def _turn(script: Script, process: subprocess.Popen[str]) -> float:
    """Let the script run for a turn. Returns the seconds between its lines of progress."""
    assert process.stdout
    start = time.perf_counter()
    os.killpg(process.pid, signal.SIGCONT)
    progress = (line for line in process.stdout if line.startswith(script.progress))
    for count, _ in enumerate(progress, 1):
        if (seconds := time.perf_counter() - start) >= SECONDS_PER_TURN:
            os.killpg(process.pid, signal.SIGSTOP)
            return seconds / count
    sys.exit(f"{script.folder} has ended early.")
