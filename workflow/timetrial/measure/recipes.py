"""What each recipe means on each device. Fixed rules: nothing is raced at run time."""

import os
from dataclasses import dataclass
from typing import Any

import torch

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
TF32_OVERRIDES = ("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "NVIDIA_TF32_OVERRIDE")
AMPERE = 8  # the first CUDA generation with bf16 and TF32


@dataclass(frozen=True)
class Recipe:
    """The defaults are PyTorch's own, which is `stock`."""

    precision: str = "fp32"
    tf32_matmul: bool = False
    tf32_cudnn: bool = True
    cudnn_autotune: bool = False
    channels_last: bool = False
    fused_optimizer: bool = False

    def autocast(self, device: torch.device) -> torch.autocast:
        mixed = self.precision != "fp32"
        device_type = device.type if mixed else "cpu"
        return torch.autocast(device_type, DTYPES[self.precision] if mixed else None, enabled=mixed)


def choose(name: str, device_type: str, cuda_generation: int, task: str) -> Recipe:
    if name == "stock":
        return Recipe()
    if device_type == "mps":
        return Recipe(fused_optimizer=True)
    if device_type == "cpu":
        return Recipe(channels_last=True, fused_optimizer=True)
    return Recipe(
        precision="bf16" if cuda_generation >= AMPERE else "fp16",
        tf32_matmul=True,
        # A detector's heads see a new shape whenever the number of proposals changes.
        cudnn_autotune=task != "detection",
        channels_last=True,
        fused_optimizer=True,
    )


def cuda_generation(device: torch.device) -> int:
    return torch.cuda.get_device_capability(device)[0] if device.type == "cuda" else 0


def apply_flags(recipe: Recipe, device: torch.device) -> dict[str, Any]:
    """Set every global switch, whatever the environment's default, and read each one back."""
    torch.backends.cuda.matmul.allow_tf32 = recipe.tf32_matmul
    torch.backends.cudnn.allow_tf32 = recipe.tf32_cudnn
    torch.backends.cudnn.benchmark = recipe.cudnn_autotune
    overrides = {name: os.environ.get(name) for name in TF32_OVERRIDES}
    has_tf32 = cuda_generation(device) >= AMPERE and overrides["NVIDIA_TF32_OVERRIDE"] != "0"
    forced = overrides["TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"] == "1"
    return {
        "precision": recipe.precision,
        "tf32_matmul": has_tf32 and (torch.backends.cuda.matmul.allow_tf32 or forced),
        "tf32_cudnn": has_tf32 and torch.backends.cudnn.allow_tf32,
        "tf32_overrides": overrides,
        "cudnn_autotune": device.type == "cuda" and torch.backends.cudnn.benchmark,
        "channels_last": recipe.channels_last,
        "fused_optimizer": recipe.fused_optimizer,
    }
