"""Ask measure/memory/ for predictions, in a process of its own so that this one loads no torch."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any

from timetrial.common.errors import InputError
from timetrial.common.plain_json import to_json
from timetrial.launch.config import RunConfig
from timetrial.launch.environment import own_environment
from timetrial.launch.resolve import run_config
from timetrial.study.spec import Spec


class Predictor:
    def __init__(self, process: subprocess.Popen[str], log: IO[str]) -> None:
        self._process = process
        self._log = log

    def ask(self, config: RunConfig, room: float | None) -> dict[str, Any]:
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):
            print(
                f'{{"room": {json.dumps(room)}, "config": {to_json(config)}}}',
                file=self._process.stdin,
                flush=True,
            )
        if answer := self._process.stdout.readline():
            return json.loads(answer)
        self._log.seek(0)
        cause = self._log.read().strip().rpartition("\n")[2] or "it was killed"
        raise InputError(f"the memory of {config.workload_name} could not be predicted ({cause}).")


@contextmanager
def start_predictor() -> Iterator[Predictor]:
    words = [sys.executable, "-m", "timetrial.measure.memory"]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(words, stderr=log, env=own_environment(), **pipes) as process,
    ):
        yield Predictor(process, log)


def with_predictions(specs: Sequence[Spec]) -> list[Spec]:
    """Predict here what these runs would otherwise predict while they hold a GPU.

    A run whose prediction fails here still tries it itself.
    """
    changed = list(specs)
    on_gpus = {run: spec for run, spec in enumerate(specs) if spec.target.gpus and spec.store}
    configs = {run: run_config(spec) for run, spec in on_gpus.items() if not spec.software.python}
    due = {run: config for run, config in configs.items() if config.predicts_memory}
    if due:
        with suppress(InputError), start_predictor() as predictor:
            for run, config in due.items():
                answer = predictor.ask(config, room=None)
                if "error" not in answer:
                    predicted = answer["peak"], answer["host"]
                    changed[run] = specs[run].model_copy(update={"predicted": predicted})
    return changed
