"""The program behind `timetrial fit`. For each question on its input, it prints one answer.

It is a process of its own, so that the command never loads torch.
"""

import gc
import json
import math
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import asdict, replace
from itertools import product
from typing import Any

import torch

from timetrial.common.errors import InputError
from timetrial.common.plain_json import from_plain
from timetrial.launch.config import RunConfig
from timetrial.measure import recipes
from timetrial.measure.device import Cpu, Gpu
from timetrial.measure.memory.prediction import Memory, predict, predict_detector, state_of
from timetrial.measure.world import World

HOPELESS = 1.5  # times the room, for activations that are carried on from a larger batch


class DescribedGpu(Gpu):
    """Stands for a GPU that is not here. Those without bf16 use fp16, which has as many bytes."""

    def has_bf16(self) -> bool:
        return True


class Predictor:
    def __init__(self) -> None:
        self._known: dict[str, Memory] = {}
        self._detectors: dict[str, list[int]] = {}

    def answer(self, config: RunConfig, room: float | None) -> dict[str, Any]:
        """`room` is the bytes that tensors may take on the device."""
        memory = self.memory(config)
        answer = asdict(memory) | {"is_compiled": _choices(config).compile}
        if room and (memory.peak or memory.state) > room:
            answer["change"] = self._cheapest_change(config, room)
        return answer

    def _cheapest_change(self, config: RunConfig, room: float) -> str | None:
        """A change that keeps the losses as they are, and with which it fits."""
        for keys in _keys_to_add(config):
            changed = replace(config, recipe=config.recipe | dict.fromkeys(keys, True))
            if state_of(changed, _choices(changed), _is_gpu(config)).state > room:
                continue
            if size := self._largest_micro_batch(changed, room):
                words = [f"`{key}: true`" for key in keys]
                if size != config.training.micro_batch:
                    words.append(f"`micro_batch: {size}`")
                return " and ".join(words)
        return None

    def _largest_micro_batch(self, config: RunConfig, room: float) -> int | None:
        """Of sizes that divide the batch, each at most half the last. Hopeless ones get no step."""
        whole = config.training.micro_batch
        for_each_sample = 0.0
        for size in _halving_divisors(whole):
            if size * for_each_sample > HOPELESS * room:
                continue
            memory = self.memory(
                replace(config, training=replace(config.training, micro_batch=size))
            )
            if memory.peak is None:
                return None
            if memory.peak <= room:
                return size
            for_each_sample = (memory.peak - memory.state) / size
        return None

    def memory(self, config: RunConfig) -> Memory:
        choices = _choices(config)
        if config.task == "detection":
            return predict_detector(config, choices, _is_gpu(config), self._detectors)
        key = str(
            [config.task, config.model, config.training, config.ranks, choices, _is_gpu(config)]
        )
        if key not in self._known:
            self._known[key] = predict(config, choices, _is_gpu(config))
            gc.collect()
        return self._known[key]


def _is_gpu(config: RunConfig) -> bool:
    return config.needs.device != "cpu"


def _choices(config: RunConfig) -> recipes.Choices:
    device = (DescribedGpu if _is_gpu(config) else Cpu)(torch.device("cpu"))
    return recipes.choose(config, World(device, size=config.ranks))


def _halving_divisors(number: int) -> list[int]:
    small = [each for each in range(1, math.isqrt(number) + 1) if number % each == 0]
    sizes = [number]
    for size in sorted({*small, *(number // each for each in small)}, reverse=True):
        if size <= sizes[-1] / 2:
            sizes.append(size)
    return sizes


def _keys_to_add(config: RunConfig) -> Iterator[list[str]]:
    """From the cheapest to the dearest, beginning with none."""
    divisions: list[list[str]] = [[]]
    if config.ranks > 1:
        divisions.append(["shard"])
    if _is_gpu(config):
        divisions.append(["offload"])
    for division, checkpointing in product(divisions, [[], ["activation_checkpointing"]]):
        if not any(map(config.recipe.get, division + checkpointing)):
            yield division + checkpointing


def main() -> None:
    predictor = Predictor()
    for line in sys.stdin:
        question = json.loads(line)
        try:
            with redirect_stdout(sys.stderr):
                answer = predictor.answer(
                    from_plain(RunConfig, question["config"]), question["room"]
                )
        except InputError as error:
            answer = {"error": str(error)}
        except Exception as error:  # a model library can raise anything for a bad argument
            answer = {"error": f"model: it cannot be built ({type(error).__name__}: {error})"[:300]}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
    gc.freeze()  # or the exit would spend a second on collecting torch's objects
