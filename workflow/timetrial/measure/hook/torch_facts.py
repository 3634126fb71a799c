"""What the script's own torch is, and the settings that are in effect in it."""

from __future__ import annotations

import sys
from typing import Any, Callable

from .wrapping import wrap_method

PRECISIONS = {"float64": "fp64", "float32": "fp32", "bfloat16": "bf16", "float16": "fp16"}
AMPERE = 8  # the first CUDA generation with TF32


class TorchFacts:
    def __init__(self, torch: Any) -> None:
        self.torch = torch
        self._autocast: dict[str, Any] = {}  # by kind of device
        wrap_method(torch.autocast, "__enter__", self._note_autocast)

    def facts(self) -> dict[str, Any]:
        """What any thread can read at any time. It never starts CUDA."""
        torch = self.torch
        cpu = getattr(self.torch.backends, "cpu", None)
        facts = {
            "libraries": {"torch": str(torch.__version__)},
            "threads": torch.get_num_threads(),
            "instruction_set": cpu and cpu.get_cpu_capability(),
            "compile": compiled_graphs() > 0,
        }
        if self._gpu_bytes():
            facts["peak_device_bytes"] = self._gpu_bytes()
            name, number = (
                ("rocm", torch.version.hip) if self._is_rocm() else ("cuda", torch.version.cuda)
            )
            facts["libraries"][name] = str(number)
        return facts

    def of_training(self, weights: list[Any]) -> dict[str, Any]:
        """Fields of a record's `effective`. The shards of a model do not show all of them."""
        backends = self.torch.backends
        largest = max(weights, key=lambda each: each.numel())
        device = self.device_of(weights).type
        dtype = str(self._autocast.get(device, largest.dtype)).rpartition(".")[2]
        is_whole = not _is_sharded(weights)
        is_nvidia = device == "cuda" and not self._is_rocm()
        has_tf32 = is_nvidia and self._generation(weights) >= AMPERE
        convolutions = getattr(backends.cudnn, "conv", backends.cudnn)
        return {
            "device": device,
            "precision": PRECISIONS.get(dtype) if is_whole or device in self._autocast else None,
            "parameters": sum(each.numel() for each in weights) if is_whole else None,
            "tf32_matmul": has_tf32 and allows_tf32(backends.cuda.matmul),
            "tf32_cudnn": has_tf32 and allows_tf32(convolutions),
            "cudnn_autotune": device == "cuda" and backends.cudnn.benchmark,
        }

    def device_of(self, weights: list[Any]) -> Any:
        """The device that trains. A sharded model's optimiser may be on the host."""
        for each in weights:
            if each.device.type != "cpu":
                return each.device
        if _is_sharded(weights) and self._gpu_bytes():
            return self.torch.device("cuda", self.torch.cuda.current_device())
        return self.torch.device("cpu")

    def is_finite(self, weights: list[Any]) -> bool:
        return _is_sharded(weights) or all(each.detach().isfinite().all() for each in weights)

    def _generation(self, weights: list[Any]) -> int:
        return self.torch.cuda.get_device_capability(self.device_of(weights))[0]

    def _is_rocm(self) -> bool:
        return bool(getattr(self.torch.version, "hip", None))

    def _gpu_bytes(self) -> int:
        cuda = self.torch.cuda
        devices = range(cuda.device_count()) if cuda.is_initialized() else ()
        return max(map(cuda.max_memory_allocated, devices), default=0)

    def _note_autocast(self, real: Callable[..., Any], context: Any) -> Any:
        if context._enabled and self.torch.is_grad_enabled():
            self._autocast[context.device] = context.fast_dtype
        return real(context)


def compiled_graphs() -> int:
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return counters.get("stats", {}).get("unique_graphs", 0)


def _is_sharded(weights: list[Any]) -> bool:
    """Whether FSDP or DeepSpeed gave the optimiser only parts or copies of the weights."""
    return "deepspeed" in sys.modules or any(
        type(each).__name__ in ("DTensor", "FlatParameter") or hasattr(each, "_fsdp_flattened")
        for each in weights
    )


def allows_tf32(backend: Any) -> bool:
    """Reading `allow_tf32` raises an error once the newer `fp32_precision` has been set."""
    if hasattr(backend, "fp32_precision"):
        return backend.fp32_precision == "tf32"
    return backend.allow_tf32
