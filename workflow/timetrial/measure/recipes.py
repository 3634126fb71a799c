"""What a recipe means on this device. The rules are fixed: no alternatives are timed to choose."""

import ctypes
import platform
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import torch

from timetrial.common.compile_modes import WITH_OWN_GRAPHS
from timetrial.common.errors import InputError
from timetrial.launch.config import RunConfig
from timetrial.measure.device import Device
from timetrial.measure.world import World
from timetrial.records.protocol import RULES

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
TUNED_EVERYWHERE = ("fused_optimizer", "fast_layers", "static_shapes", "lean_ddp", "reduce_once")
WITH_VARYING_STEPS = ("detection", "speech-recognition")
RECORDED_IF_ON = (
    "fast_layers",
    "shard",
    "offload",
    "activation_checkpointing",
    "compile_blocks",
    "cuda_graph",
    "few_lengths",
)
MOST_WORKERS = 16
M_TRIM_THRESHOLD = -1  # these two are from glibc's malloc.h
M_MMAP_MAX = -4


@dataclass(frozen=True)
class Choices:
    """A recipe with every key decided. The defaults are PyTorch's own, which is `stock`."""

    precision: str = "fp32"
    weights_dtype: str | None = None
    frozen_dtype: str | None = None  # of the weights that LoRA leaves as they are
    gather_dtype: str | None = None
    attention: str | None = None
    cudnn_attention: bool | None = None
    tf32: bool | None = None  # PyTorch has it on for convolutions, and off for matrix products
    cudnn_autotune: bool = False
    channels_last: bool = False
    fused_optimizer: bool = False
    compile: bool = False
    compile_mode: str | None = None
    compile_blocks: bool = False
    cuda_graph: bool = False
    few_lengths: bool = False
    static_shapes: bool = False
    fast_layers: bool = False
    lean_ddp: bool = False
    reduce_once: bool = False
    shard: bool = False
    offload: bool = False
    activation_checkpointing: bool = False
    keep_memory: bool = False
    overlap_copies: bool = False
    loader_workers: int = 0

    @property
    def uses_fsdp(self) -> bool:
        return self.shard or self.offload

    def autocast(self, device: Device) -> torch.autocast:
        if self.precision == "fp32":
            return torch.autocast("cpu", enabled=False)
        return torch.autocast(device.handle.type, DTYPES[self.precision])


def choose(config: RunConfig, world: World) -> Choices:
    """Apply the base recipe's rules, then the user's keys, then drop what does not exist here."""
    device = world.device
    training = config.training
    modality = config.info.modality
    # On a CPU target, workers would use cores that the target does not have.
    workers = 0 if device.is_cpu else min(world.cores - 1, MOST_WORKERS)
    keys: dict[str, Any] = {"loader_workers": workers}
    if config.recipe["base"] == "tuned":
        batch_pixels = training.batch_size * modality.pixels(config.model.shape)
        keys |= dict.fromkeys(TUNED_EVERYWHERE, True) | device.tuned(training.steps, batch_pixels)
    if config.is_padded:  # each new shape would be compiled or tuned again, on the clock
        keys |= dict.fromkeys(("static_shapes", "compile", "cudnn_autotune"), False)
    if config.recipe.get("cuda_graph"):  # only that kind takes its learning rate from the device
        keys["fused_optimizer"] = True
    for field in fields(Choices):
        if field.name in config.recipe:
            keys[field.name] = config.recipe[field.name]
    if isinstance(keys.get("compile"), str):
        keys |= {"compile": True, "compile_mode": keys["compile"]}
    if keys.get("weights_dtype") == "bf16":
        keys["precision"] = "bf16"
    asked = Choices(**keys)
    choices = replace(asked, shard=asked.uses_fsdp and world.size > 1)
    if choices.offload and choices.precision == "fp16":
        raise InputError("offload: it does not work with fp16. Set 'precision' to bf16 or fp32.")
    if config.packing and "flash" in (choices.attention or ""):
        raise InputError(
            "attention: flash attention lets packed examples see each other. Use sdpa."
        )
    if config.recipe["base"] == "tuned":
        choices = _tuned_further(choices, config, device)
    wants_graph = asked.cuda_graph and _suits_a_graph(asked, config)
    can_graph = device.has_graphs and world.size == 1 and choices.precision != "fp16"
    return replace(
        choices,
        cuda_graph=wants_graph and can_graph,
        few_lengths=wants_graph and config.is_padded,  # also without a graph, for equal work
        fast_layers=choices.fast_layers and not asked.uses_fsdp,  # FSDP2 hides others' weights
        # FSDP2 takes only contiguous weights.
        channels_last=choices.channels_last and modality.has_pixels and not choices.uses_fsdp,
        loader_workers=choices.loader_workers if modality.has_pixels else 0,
        overlap_copies=choices.overlap_copies and device.has_streams,
        keep_memory=choices.keep_memory and platform.libc_ver()[0] == "glibc",
    )


def _suits_a_graph(choices: Choices, config: RunConfig) -> bool:
    """Whether the host decides nothing within a step, and the steps have few shapes."""
    is_scaled = config.recipe.get("precision") == "fp16"
    is_plain = choices.fused_optimizer and not (is_scaled or choices.uses_fsdp)
    has_few_shapes = config.task not in WITH_VARYING_STEPS and not config.packing
    return is_plain and has_few_shapes and choices.compile_mode not in WITH_OWN_GRAPHS


def _tuned_further(choices: Choices, config: RunConfig, device: Device) -> Choices:
    """The rules of `tuned` that depend on the user's own keys."""
    has_lora = config.model.auto and config.model.auto.lora
    half = None if choices.precision == "fp32" else choices.precision
    return replace(
        choices,
        compile_blocks=choices.compile and not choices.compile_mode,
        frozen_dtype=half if has_lora and not choices.weights_dtype else None,
        gather_dtype=half if choices.uses_fsdp else None,
        reduce_once=choices.reduce_once and not choices.uses_fsdp,  # FSDP2 reduces in every pass
        # On Hopper, torch prefers cuDNN's attention, which builds a plan for each new shape.
        cudnn_attention=False if config.is_padded and device.has_streams else None,
    )


def apply(choices: Choices, device: Device) -> dict[str, Any]:
    """Set the switches that hold for the whole process, and return what is then in effect."""
    device.set_flags(choices.tf32, choices.cudnn_autotune)
    in_effect = asdict(choices) | device.flags() | {"rules": RULES}
    del in_effect["tf32"]  # the flags have it, for products and for convolutions
    if choices.cudnn_attention is False:
        torch.backends.cuda.enable_cudnn_sdp(False)
    for key in RECORDED_IF_ON:
        in_effect[key] = in_effect[key] or None
    if choices.keep_memory:
        in_effect["keep_memory"] = _keep_freed_memory()
    return in_effect


def _keep_freed_memory() -> bool:
    """Stop glibc from giving large tensors back to the kernel, only to fault them in again."""
    mallopt = ctypes.CDLL(None).mallopt
    return bool(mallopt(M_MMAP_MAX, 0) and mallopt(M_TRIM_THRESHOLD, -1))
