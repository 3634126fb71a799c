"""What each recipe means on each device. Fixed rules: nothing is raced at run time."""

import ctypes
import math
import os
import platform
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, NamedTuple

import torch

from timetrial.measure.team import Team
from timetrial.study.recipe import Recipe
from timetrial.study.workload import Size, Workload

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
TF32_OVERRIDES = ("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "NVIDIA_TF32_OVERRIDE")
AMPERE = 8  # the first CUDA generation with bf16 and TF32
MOST_WORKERS = 16
# Either keeps a current GPU busy for some minutes, which is what compiling needs to repay itself.
PIXELS_WORTH_COMPILING = 5e10
STEPS_WORTH_COMPILING = 20_000
PIXELS_PER_TOKEN = 16 * 16  # as in a ViT
# On a CPU, channels-last reorders the weights in every step, which small batches do not repay.
BATCH_PIXELS_WORTH_REORDERING = 2**17
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h


class Job(NamedTuple):
    """All that the rules know of the work. None of it depends on the target."""

    steps: int
    batch_pixels: int  # in one global batch

    @classmethod
    def of(cls, workload: Workload, size: Size, steps: int) -> "Job":
        sample = math.prod(size) * (PIXELS_PER_TOKEN if workload.reads_text else 1)
        return cls(steps, workload.batch_size * sample)


@dataclass(frozen=True)
class Choices:
    """The defaults are PyTorch's own, which is `stock`."""

    precision: str = "fp32"
    tf32: bool | None = None  # PyTorch has it on for convolutions, and off for matrix products
    cudnn_autotune: bool = False
    channels_last: bool = False
    fused_optimizer: bool = False
    compile: bool = False
    static_shapes: bool = False
    lean_ddp: bool = False
    reduce_once: bool = False
    keep_memory: bool = False
    overlap_copies: bool = False
    loader_workers: int = 0

    def autocast(self, device: torch.device) -> torch.autocast:
        mixed = self.precision != "fp32"
        device_type = device.type if mixed else "cpu"
        return torch.autocast(device_type, DTYPES[self.precision] if mixed else None, enabled=mixed)


def choose(recipe: Recipe, team: Team, job: Job) -> Choices:
    """The base's rules, then the user's keys, less what this system does not have."""
    device = team.device
    # On a CPU target, workers would use cores that the target does not have.
    workers = 0 if device.type == "cpu" else min(team.cores - 1, MOST_WORKERS)
    by_rule = _tuned(device, job) if recipe.base == "tuned" else Choices()
    given = recipe.model_dump(include={key.name for key in fields(Choices)}, exclude_none=True)
    choices = replace(replace(by_rule, loader_workers=workers), **given)
    return replace(
        choices,
        overlap_copies=choices.overlap_copies and device.type == "cuda",
        keep_memory=choices.keep_memory and platform.libc_ver()[0] == "glibc",
    )


def _tuned(device: torch.device, job: Job) -> Choices:
    anywhere = Choices(fused_optimizer=True, static_shapes=True, lean_ddp=True, reduce_once=True)
    if device.type == "mps":
        return anywhere
    if device.type == "cpu":
        precision = "bf16" if has_matrix_units() else "fp32"
        last = job.batch_pixels >= BATCH_PIXELS_WORTH_REORDERING
        return replace(anywhere, precision=precision, channels_last=last, keep_memory=True)
    pixels = job.steps * job.batch_pixels
    return replace(
        anywhere,
        precision="bf16" if cuda_generation(device) >= AMPERE else "fp16",
        tf32=True,
        cudnn_autotune=True,  # every convolution has one shape, also in the detectors
        channels_last=True,
        compile=pixels >= PIXELS_WORTH_COMPILING or job.steps >= STEPS_WORTH_COMPILING,
        overlap_copies=True,
    )


def has_matrix_units() -> bool:
    """Intel's AMX, if the kernel lets a process use it."""
    return torch.cpu._is_amx_tile_supported() and torch.cpu._init_amx()


def cuda_generation(device: torch.device) -> int:
    return torch.cuda.get_device_capability(device)[0] if device.type == "cuda" else 0


def apply_flags(choices: Choices, device: torch.device) -> dict[str, Any]:
    """Set every global switch, whatever the environment's default, and read each one back."""
    torch.backends.cuda.matmul.allow_tf32 = choices.tf32 is True
    torch.backends.cudnn.allow_tf32 = choices.tf32 is not False
    torch.backends.cudnn.benchmark = choices.cudnn_autotune
    overrides = {name: os.environ.get(name) for name in TF32_OVERRIDES}
    has_tf32 = cuda_generation(device) >= AMPERE and overrides["NVIDIA_TF32_OVERRIDE"] != "0"
    forced = overrides["TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"] == "1"
    return {
        **{key: value for key, value in asdict(choices).items() if key != "tf32"},
        "tf32_matmul": has_tf32 and (torch.backends.cuda.matmul.allow_tf32 or forced),
        "tf32_cudnn": has_tf32 and torch.backends.cudnn.allow_tf32,
        "tf32_overrides": overrides,
        "cudnn_autotune": device.type == "cuda" and torch.backends.cudnn.benchmark,
        "keep_memory": choices.keep_memory and _keep_freed_memory(),
    }


def _keep_freed_memory() -> bool:
    """By default, large tensors go back to the kernel, and the next step faults them in again."""
    mallopt = ctypes.CDLL(None).mallopt
    return bool(mallopt(M_MMAP_MAX, 0) and mallopt(M_TRIM_THRESHOLD, -1))
