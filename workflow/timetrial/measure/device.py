"""Everything in a run that depends on the kind of device. A new kind is one class in DEVICES."""

import os
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from timetrial.common.energy import Counter, cpu_counter, gpu_counter
from timetrial.common.errors import InputError, about, says_out_of_memory
from timetrial.common.machine import (
    BUSY_PERCENT,
    Machine,
    Needs,
    holds_other_data,
    nvml,
    this_machine,
    why_not,
)
from timetrial.records.environment import onednn_limit

TF32_OVERRIDES = ("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "NVIDIA_TF32_OVERRIDE")
AMPERE = 8  # the first CUDA generation with bf16 and TF32
# Either keeps a current GPU busy for some minutes, which is what compiling needs to repay itself.
PIXELS_WORTH_COMPILING = 5e10
STEPS_WORTH_COMPILING = 20_000
# On a CPU, channels-last reorders the weights in every step, which small batches do not repay.
BATCH_PIXELS_WORTH_REORDERING = 2**17


class HostEvent:
    """A moment on the host's clock, with the interface of a CUDA event."""

    def record(self, stream: None = None) -> None:
        self.seconds = time.perf_counter()

    def query(self) -> bool:
        return True

    def elapsed_time(self, later: "HostEvent") -> float:
        return (later.seconds - self.seconds) * 1000


class Device:
    """The defaults suit an accelerator about which torch tells us nothing."""

    backend = "gloo"
    is_cpu = False
    has_streams = False  # and with them pinned memory, and events on the device's own clock
    has_phases = False  # whether events can tell the phases of a step apart
    warmup_steps = 10  # a GPU autotunes, and raises its clock rate
    trial_steps, trial_evaluation_batches = 20, 5

    def __init__(self, handle: torch.device) -> None:
        self.handle = handle

    @staticmethod
    def as_torch_sees(machine: Machine) -> Machine:
        """The machine, less the devices of this kind that torch cannot use."""
        return machine

    @classmethod
    def open(cls, kind: str, local_rank: int) -> "Device":
        return cls(torch.device(kind))

    @property
    def module(self) -> Any:
        return torch.get_device_module(self.handle)

    def synchronize(self) -> None:
        self.module.synchronize()

    def new_event(self) -> Any:
        return HostEvent()

    def tuned(self, steps: int, batch_pixels: int) -> dict[str, Any]:
        """What the `tuned` recipe chooses here, on top of what it chooses everywhere."""
        return {}

    def has_tf32(self) -> bool:
        return False

    def set_flags(self, tf32: bool | None, autotune: bool) -> None:
        """Set torch's global switches, whatever the environment made them."""
        torch.backends.cuda.matmul.allow_tf32 = tf32 is True
        torch.backends.cudnn.allow_tf32 = tf32 is not False
        torch.backends.cudnn.benchmark = autotune

    def flags(self) -> dict[str, Any]:
        """The fields of a record's `effective` that any code in the process can change."""
        # Reading `allow_tf32` raises an error once `fp32_precision` has been set.
        backends: Any = torch.backends
        return {
            "threads": torch.get_num_threads(),
            "tf32_matmul": self.has_tf32() and backends.cuda.matmul.fp32_precision == "tf32",
            "tf32_cudnn": self.has_tf32() and backends.cudnn.conv.fp32_precision == "tf32",
            "tf32_overrides": {name: os.environ.get(name) for name in TF32_OVERRIDES},
            "cudnn_autotune": self.has_streams and torch.backends.cudnn.benchmark,
        }

    def switches(self) -> dict[str, Any]:
        """Every global switch that changes the speed of this device."""
        return self.flags() | {
            "deterministic_algorithms": torch.are_deterministic_algorithms_enabled(),
            "anomaly_detection": torch.is_anomaly_enabled(),
            "default_dtype": torch.get_default_dtype(),
        }

    def facts(self) -> dict[str, Any]:
        """The fields of a record's `hardware` that describe this one device."""
        return {}

    def libraries(self) -> dict[str, str]:
        return {}

    def free_bytes(self) -> int | None:
        return None

    def peak_bytes(self, *, reset: bool = False) -> int | None:
        return None

    def energy_counter(self) -> Counter | None:
        return None


class Cpu(Device):
    is_cpu = has_phases = True
    warmup_steps = 2  # DDP regroups its buckets in the second step
    trial_steps, trial_evaluation_batches = 3, 1

    def tuned(self, steps: int, batch_pixels: int) -> dict[str, Any]:
        return {
            "precision": "bf16" if self.has_amx() else "fp32",
            "channels_last": batch_pixels >= BATCH_PIXELS_WORTH_REORDERING,
            "keep_memory": True,
        }

    def has_amx(self) -> bool:
        """Whether this CPU has Intel's matrix units, and the kernel lets a process use them."""
        return torch.cpu._is_amx_tile_supported() and torch.cpu._init_amx()

    def switches(self) -> dict[str, Any]:
        mkldnn: Any = torch.backends.mkldnn
        in_bf16 = "bf16" in (mkldnn.matmul.fp32_precision, mkldnn.conv.fp32_precision)
        return super().switches() | {"mkldnn": mkldnn.enabled, "fp32_as_bf16": in_bf16}

    def facts(self) -> dict[str, Any]:
        has_units = torch.cpu._is_avx512_bf16_supported() or not torch.cpu._is_avx2_supported()
        may_use_them = onednn_limit(os.environ) not in ("AVX512_CORE", "AVX512_CORE_VNNI")
        is_supported = torch.backends.mkldnn.is_available() and (
            torch.ops.mkldnn._is_mkldnn_bf16_supported()  # also true where AVX-512 emulates it
        )
        return {"native_bf16": is_supported and has_units and may_use_them}

    def energy_counter(self) -> Counter | None:
        return cpu_counter()


class Mps(Device):
    @staticmethod
    def as_torch_sees(machine: Machine) -> Machine:
        return replace(machine, has_mps=torch.backends.mps.is_available())

    def facts(self) -> dict[str, Any]:
        return {"gpus": [this_machine().cpu]}  # an Apple GPU has the name of its chip


class Cuda(Device):
    backend = "nccl"
    has_streams = has_phases = True
    trial_steps, trial_evaluation_batches = 60, 20
    was_busy = False

    @staticmethod
    def as_torch_sees(machine: Machine) -> Machine:
        if not torch.backends.cuda.is_built():
            raise InputError(
                f"torch {torch.__version__} is a CPU-only build. Install a CUDA build; "
                "pytorch.org/get-started gives the command for each platform."
            )
        if machine.gpus and not torch.cuda.is_available():
            raise InputError(
                f"torch is built for CUDA {torch.version.cuda} and cannot use this machine's GPU. "
                "Update the driver, or install a torch for an older CUDA."
            )
        names = map(torch.cuda.get_device_name, range(torch.cuda.device_count()))
        return replace(machine, gpus=tuple(names) if torch.cuda.is_available() else ())

    @classmethod
    def open(cls, kind: str, local_rank: int) -> "Cuda":
        device = cls(torch.device(kind, local_rank))
        torch.cuda.set_device(device.handle)
        device.was_busy = device.is_busy()
        return device

    def is_busy(self) -> bool:
        """Whether another program is using it. A container hides processes, but not their load."""
        with suppress(Exception):  # NVML may be missing, and has no reading for a MIG slice
            if torch.cuda.utilization(self.handle) >= BUSY_PERCENT:
                return True
        free, total = torch.cuda.mem_get_info(self.handle)
        return holds_other_data(torch.cuda.get_device_name(self.handle), total - free, total)

    def new_event(self) -> Any:
        return torch.cuda.Event(enable_timing=True)

    def tuned(self, steps: int, batch_pixels: int) -> dict[str, Any]:
        is_long = steps * batch_pixels >= PIXELS_WORTH_COMPILING or steps >= STEPS_WORTH_COMPILING
        always = ["tf32", "cudnn_autotune", "channels_last", "overlap_copies"]
        precision = "bf16" if self._is_ampere_or_later() else "fp16"
        return {"precision": precision, "compile": is_long, **dict.fromkeys(always, True)}

    def has_tf32(self) -> bool:
        return self._is_ampere_or_later() and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"

    def switches(self) -> dict[str, Any]:
        cudnn = {"cudnn": torch.backends.cudnn.enabled}
        cudnn["cudnn_deterministic"] = torch.backends.cudnn.deterministic
        return super().switches() | cudnn

    def facts(self) -> dict[str, Any]:
        gpu = torch.cuda.get_device_properties(self.handle)
        return {
            "gpus": [gpu.name],
            "gpu_memory_bytes": gpu.total_memory,
            "gpu_driver": nvml(lambda api: str(api.nvmlSystemGetDriverVersion())),
            "gpu_busy": self.was_busy,
            "native_bf16": self._is_ampere_or_later(),
        }

    def libraries(self) -> dict[str, str]:
        return {"cuda": str(torch.version.cuda), "cudnn": str(torch.backends.cudnn.version())}

    def free_bytes(self) -> int:
        return torch.cuda.mem_get_info(self.handle)[0]

    def peak_bytes(self, *, reset: bool = False) -> int:
        if reset:
            torch.cuda.reset_peak_memory_stats(self.handle)
        return torch.cuda.max_memory_allocated(self.handle)

    def energy_counter(self) -> Counter | None:
        return gpu_counter([f"GPU-{torch.cuda.get_device_properties(self.handle).uuid}"])

    def _is_ampere_or_later(self) -> bool:
        return torch.cuda.get_device_capability(self.handle)[0] >= AMPERE


DEVICES: dict[str, type[Device]] = {"cpu": Cpu, "cuda": Cuda, "mps": Mps}


def require_hardware(target_name: str, needs: Needs) -> None:
    """Refuse a target unless torch itself can use its hardware. There is no fallback."""
    with about(f"targets.{target_name}: "):
        if reason := why_not(needs, DEVICES[needs.device].as_torch_sees(this_machine())):
            raise InputError(f"{reason}. Run it on that hardware, or change the target.")


def is_out_of_memory(error: BaseException) -> bool:
    """Also match by the message, since only CUDA's allocator has an exception of its own."""
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or says_out_of_memory(str(error))
