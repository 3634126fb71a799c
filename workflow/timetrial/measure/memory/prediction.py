"""The memory of one process, from a fake step and from how the recipe divides the model."""

import math
import traceback
from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch
from torch import nn

from timetrial.common.errors import InputError
from timetrial.launch.config import RunConfig
from timetrial.measure.memory.fake_step import fake_step, outline_of, real_step
from timetrial.measure.recipes import DTYPES, Choices
from timetrial.measure.run import is_deferred
from timetrial.measure.sharding import blocks_of
from timetrial.measure.weights import has_statistics, held_dtype
from timetrial.tasks.base import load_task

PYTHON_BYTES = {False: 2**30, True: 3 * 2**30}  # a process's libraries, without a GPU and with one
STATES = {"adamw": 2, "sgd": 1}  # tensors for each trained weight
LARGE_BATCH = 256
DEPENDS_ON_VALUES = "its shapes depend on the data"


@dataclass
class Memory:
    """Bytes. `activations` is all else at the peak, such as the update's temporary tensors."""

    weights: int
    gradients: int
    optimizer: int
    host: int  # while the model is built, or what is offloaded; on a CPU, the peak too
    activations: int | None = None
    peak: int | None = None
    unknown: str | None = None  # why there is no peak

    @property
    def state(self) -> int:
        return self.weights + self.gradients + self.optimizer


def predict(config: RunConfig, choices: Choices, is_gpu: bool) -> Memory:
    """A huge micro-batch is carried on from two smaller ones, since even its fake step is slow."""
    training = config.training
    if training.micro_batch <= 2 * LARGE_BATCH:
        return _predict(config, choices, is_gpu)
    parts = training.batch_size // training.micro_batch
    one, two = (
        _predict(
            replace(config, training=replace(training, micro_batch=size, batch_size=size * parts)),
            choices,
            is_gpu,
        )
        for size in (LARGE_BATCH, 2 * LARGE_BATCH)
    )
    if one.peak is None or two.peak is None or two.activations is None:
        return two
    growth = (two.peak - one.peak) * (training.micro_batch - 2 * LARGE_BATCH) // LARGE_BATCH
    host = two.host if is_gpu else two.host + growth
    return replace(two, activations=two.activations + growth, peak=two.peak + growth, host=host)


def _predict(config: RunConfig, choices: Choices, is_gpu: bool) -> Memory:
    model = outline_of(config)
    if has_statistics(model):
        choices = replace(choices, gather_dtype=None)
    memory = _state(model, config, choices, is_gpu)
    try:
        ledger = fake_step(model, config, choices, is_gpu)
    except InputError:
        raise
    except Exception as error:  # each operator that needs values fails in its own way
        traceback.print_exc()
        needs_values = type(error).__name__.startswith(("DataDependent", "DynamicOutput"))
        why = f"its step fails on fake tensors, with {type(error).__name__}"
        return replace(memory, unknown=DEPENDS_ON_VALUES if needs_values else why)

    passing = {"activations": 1} if choices.uses_fsdp else {"activations": 1, "update": 1}
    memory.activations = ledger.peak(passing)
    if choices.uses_fsdp or (config.ranks > 1 and choices.lean_ddp):  # gradients are always there
        memory.peak = memory.state + memory.activations
    else:
        buckets = memory.gradients // 2 if config.ranks > 1 else 0
        lasting = memory.weights + memory.optimizer + buckets
        memory.peak = lasting + ledger.peak(passing | {"gradients": 1})
    if not is_gpu:
        memory.host = max(memory.host, PYTHON_BYTES[False] + memory.peak)
    return memory


def predict_detector(
    config: RunConfig, choices: Choices, is_gpu: bool, known: dict[str, list[int]]
) -> Memory:
    """Carry real steps on one and two images on to the micro-batch. `known` keeps their bytes."""
    memory = state_of(config, choices, is_gpu)
    key = str([config.model, choices.precision, choices.activation_checkpointing, is_gpu])
    if key not in known:
        ledgers = (real_step(config, choices, is_gpu, samples) for samples in (1, 2))
        known[key] = [ledger.peak({"activations": 1}) for ledger in ledgers]
    one, two = known[key]
    memory.activations = one + (two - one) * (config.training.micro_batch - 1)
    memory.peak = memory.state + memory.activations
    if config.training.micro_batch == config.training.batch_size:  # no gradient is there yet
        memory.peak = max(memory.peak - memory.gradients, memory.state + one)
    if not is_gpu:
        memory.host = PYTHON_BYTES[False] + memory.peak
    return memory


def state_of(config: RunConfig, choices: Choices, is_gpu: bool) -> Memory:
    """The part of the prediction that needs no step."""
    return _state(outline_of(config), config, choices, is_gpu)


def _state(model: nn.Module, config: RunConfig, choices: Choices, is_gpu: bool) -> Memory:
    def held(weights: Iterable[torch.Tensor]) -> int:
        return sum(each.numel() * held_dtype(each, choices).itemsize for each in weights)

    buffers = sum(each.nbytes for each in model.buffers())
    weights = held(model.parameters())
    gradients = held(each for each in model.parameters() if each.requires_grad)
    optimizer = STATES[config.training.optimizer] * gradients
    built = sum(each.nbytes for each in model.parameters())
    python = PYTHON_BYTES[is_gpu]
    if not choices.uses_fsdp:
        copies = 2 if config.ranks > 1 and not choices.lean_ddp else 1  # DDP's buckets hold one
        return Memory(weights + buffers, copies * gradients, optimizer, python + built)

    shares = [each // config.ranks for each in (weights, gradients, optimizer)]
    gathered, reduced, largest_unit = _in_transit(model, choices)
    if is_deferred(config, load_task(config.task), choices):
        built = largest_unit
    if choices.offload and is_gpu:
        host = _pinned(model, choices, config.ranks) + shares[2] + largest_unit
        return Memory(gathered + buffers, reduced, 0, python + max(built, host))
    return Memory(shares[0] + gathered + buffers, shares[1] + reduced, shares[2], python + built)


def _pinned(model: nn.Module, choices: Choices, ranks: int) -> int:
    """Offloaded weights and gradients. torch rounds each pinned tensor up to a power of two."""
    total = 0
    for weight in model.parameters():
        size = math.ceil(weight.numel() / ranks) * held_dtype(weight, choices).itemsize
        total += (2 if weight.requires_grad else 1) * 2 ** (size - 1).bit_length()
    return total


def _in_transit(model: nn.Module, choices: Choices) -> tuple[int, int, int]:
    """What FSDP2 holds whole: weights, gradients, and the fp32 bytes of its largest unit.

    The weights outside all blocks stay gathered. One block is in use while the next arrives, and
    gradients are copied to fp32 to be reduced.
    """
    blocks = [set(block.parameters()) for block in blocks_of(model)]
    root = set(model.parameters()).difference(*blocks)
    block = max(blocks, key=lambda each: sum(weight.numel() for weight in each), default=set())

    def size(weights: Iterable[torch.Tensor], extra: int = 0) -> int:
        gathered = DTYPES.get(choices.gather_dtype or "")
        return sum(
            w.numel() * ((gathered or held_dtype(w, choices)).itemsize + extra) for w in weights
        )

    trained = (weight for weight in root | block if weight.requires_grad)
    largest = max(sum(weight.nbytes for weight in unit) for unit in (root, block))
    return size(root) + 3 * size(block), size(trained, extra=4), largest
