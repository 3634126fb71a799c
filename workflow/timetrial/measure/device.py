"""Everything in a run that depends on the kind of device. A new kind is one class in DEVICES."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from typing import Any

import torch

from timetrial.common.energy import Counter, cpu_counter, gpu_counter
from timetrial.common.errors import InputError, about, says_out_of_memory
from timetrial.common.machine import (
    Machine,
    Needs,
    holds_other_data,
    is_superchip,
    nvml,
    stays_busy,
    this_machine,
    why_not,
)
from timetrial.common.other_gpus import usable_by
from timetrial.records.environment import onednn_limit

TF32_OVERRIDES = ("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "NVIDIA_TF32_OVERRIDE")
AMPERE = 8  # the first CUDA generation with bf16 and TF32
AMD_WITHOUT_BF16 = ("gfx8", "gfx900", "gfx906", "gfx10")
AMD_WITH_TF32 = ("gfx942", "gfx950")
BUSY_GPU = "another program is using the GPU. End it (`nvidia-smi` lists it), or use another GPU."
NEARLY_FULL = 0.9  # of a GPU's memory
# Either keeps a current GPU busy for two minutes, which repays half a minute of compiling.
PIXELS_WORTH_COMPILING = 2e10
STEPS_WORTH_COMPILING = 20_000
# On a CPU, channels-last reorders the weights in every step, which small batches do not repay.
BATCH_PIXELS_WORTH_REORDERING = 2**17

Capture = Callable[[Callable[[], torch.Tensor]], tuple[Callable[[], None], torch.Tensor]]


class HostEvent:
    """A moment on the host's clock, with the interface of a CUDA event."""

    def record(self, stream: None = None) -> None:
        self.seconds = time.perf_counter()

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        pass

    def elapsed_time(self, later: "HostEvent") -> float:
        return (later.seconds - self.seconds) * 1000


class Device:
    """The defaults suit an accelerator about which torch tells us nothing."""

    backend = "gloo"
    is_cpu = False
    has_streams = False  # and with them pinned memory, and events on the device's own clock
    has_phases = False  # whether events can tell the phases of a step apart
    has_graphs = False
    warmup_steps = 10  # a GPU autotunes, and raises its clock rate
    trial_steps = 20
    trial_evaluation_batches = 5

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

    def new_graph_event(self) -> Any:
        """An event that each replay of a graph records."""
        return HostEvent()

    def capturing(self) -> AbstractContextManager[Capture]:
        """Gives a function that captures some work, and returns its replay and its result."""
        raise NotImplementedError

    def release_memory(self) -> None:
        """Give back what torch's allocator keeps for later."""

    def tuned(self, steps: int, batch_pixels: int) -> dict[str, Any]:
        """What the `tuned` recipe chooses here, on top of what it chooses everywhere."""
        return {}

    def has_bf16(self) -> bool:
        """Whether it has instructions for bf16. Emulating them is far slower than fp32."""
        return False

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

    def uuids(self) -> list[str]:
        """Its name for NVML, if it has one."""
        return []


class Cpu(Device):
    is_cpu = has_phases = True
    warmup_steps = 2  # DDP regroups its buckets in the second step
    trial_steps = 3
    trial_evaluation_batches = 1

    def tuned(self, steps: int, batch_pixels: int) -> dict[str, Any]:
        return {
            "precision": "bf16" if self.has_bf16() else "fp32",
            "channels_last": batch_pixels >= BATCH_PIXELS_WORTH_REORDERING,
            "keep_memory": True,
        }

    def has_bf16(self) -> bool:
        """Only AVX-512 BF16 counts here, since the speed of Arm's bf16 has not been measured."""
        return torch.cpu._is_avx512_bf16_supported() and self.facts()["native_bf16"]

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


class Gpu(Device):
    """What the GPUs of all makers have in common."""

    has_streams = has_phases = True
    trial_steps = 60
    trial_evaluation_batches = 20
    was_busy = False

    @classmethod
    def open(cls, kind: str, local_rank: int) -> "Gpu":
        device = cls(torch.device(kind, local_rank))
        torch.accelerator.set_device_index(local_rank)
        device.require_kernels()
        device.was_busy = device.is_busy()
        return device

    def require_kernels(self) -> None:
        """A torch that was built for other GPUs sees this one, and fails only when it is used."""
        try:
            torch.ones(1, device=self.handle).add_(1).item()
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise InputError(BUSY_GPU) from None
            raise InputError(
                f"torch {torch.__version__} cannot run on the {self.name} "
                f"({str(error).splitlines()[0]}). Install a build for that GPU."
            ) from None

    @property
    def name(self) -> str:
        return self.module.get_device_name(self.handle)

    def is_busy(self) -> bool:
        """Whether another program is using it. A container hides processes, but not their load."""
        with suppress(Exception):  # the maker's library may be missing, or lack this reading
            if stays_busy(lambda: self.module.utilization(self.handle)):
                return True
        free = self.free_bytes()
        total = self.module.get_device_properties(self.handle).total_memory
        return free is not None and holds_other_data(self.name, total - free, total)

    def new_event(self) -> Any:
        return self.module.Event(enable_timing=True)

    def has_bf16(self) -> bool:
        return self.module.is_bf16_supported(including_emulation=False)

    def tuned(self, steps: int, batch_pixels: int) -> dict[str, Any]:
        is_long = steps * batch_pixels >= PIXELS_WORTH_COMPILING or steps >= STEPS_WORTH_COMPILING
        always = ["tf32", "cudnn_autotune", "channels_last", "overlap_copies"]
        precision = "bf16" if self.has_bf16() else "fp16"
        return {"precision": precision, "compile": is_long, **dict.fromkeys(always, True)}

    def facts(self) -> dict[str, Any]:
        return {
            "gpus": [self.name],
            "gpu_memory_bytes": self.module.get_device_properties(self.handle).total_memory,
            "gpu_busy": self.was_busy,
            "native_bf16": self.has_bf16(),
        }

    def free_bytes(self) -> int | None:
        if is_superchip(self.name):  # the host's file cache counts as used there, but gives way
            total = self.module.get_device_properties(self.handle).total_memory
            return total - self.module.memory_reserved(self.handle)
        with suppress(RuntimeError):  # some of Intel's GPUs cannot say
            return self.module.mem_get_info(self.handle)[0]
        return None

    def release_memory(self) -> None:
        self.module.empty_cache()

    def peak_bytes(self, *, reset: bool = False) -> int:
        if reset:
            self.module.reset_peak_memory_stats(self.handle)
        return self.module.max_memory_allocated(self.handle)


class Cuda(Gpu):
    backend = "nccl"
    has_graphs = True

    @staticmethod
    def as_torch_sees(machine: Machine) -> Machine:
        if not torch.backends.cuda.is_built():
            build = "an XPU build" if torch.version.xpu else "a CPU-only build"
            raise InputError(
                f"torch {torch.__version__} is {build}. Install a CUDA or ROCm build; "
                "pytorch.org/get-started gives the command for each platform."
            )
        if machine.gpus and not torch.cuda.is_available():
            raise InputError(
                f"torch is built for CUDA {torch.version.cuda} and cannot use this machine's GPU. "
                "Update the driver, or install a torch for an older CUDA."
            )
        return replace(machine, gpus=tuple(usable_by(torch)[1]), gpu_device="cuda")

    def has_bf16(self) -> bool:
        return torch.cuda.get_device_capability(self.handle)[0] >= AMPERE

    def has_tf32(self) -> bool:
        return self.has_bf16() and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"

    def switches(self) -> dict[str, Any]:
        cudnn = {"cudnn": torch.backends.cudnn.enabled}
        cudnn["cudnn_deterministic"] = torch.backends.cudnn.deterministic
        return super().switches() | cudnn

    def facts(self) -> dict[str, Any]:
        driver = nvml(lambda api: str(api.nvmlSystemGetDriverVersion()))
        return super().facts() | {"gpu_driver": driver}

    def libraries(self) -> dict[str, str]:
        return {"cuda": str(torch.version.cuda), "cudnn": str(torch.backends.cudnn.version())}

    def energy_counter(self) -> Counter | None:
        return gpu_counter(self.uuids())

    def uuids(self) -> list[str]:
        return [f"GPU-{torch.cuda.get_device_properties(self.handle).uuid}"]

    def new_graph_event(self) -> Any:
        return torch.cuda.Event(enable_timing=True, external=True)

    @contextmanager
    def capturing(self) -> Iterator[Capture]:
        """A capture needs a stream of its own, on which the same work has already run once."""
        stream = torch.cuda.Stream()
        pool = torch.cuda.graph_pool_handle()

        def capture(work: Callable[[], torch.Tensor]) -> tuple[Callable[[], None], torch.Tensor]:
            graph = torch.cuda.CUDAGraph()
            # A loader's thread may pin memory meanwhile.
            with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
                return graph.replay, work()

        self.synchronize()
        with torch.cuda.stream(stream):
            yield capture
        self.synchronize()


class Rocm(Cuda):
    """AMD's GPUs, which torch also calls `cuda`. Their numbers of generations mean other things."""

    has_graphs = False

    @property
    def architecture(self) -> str:
        return torch.cuda.get_device_properties(self.handle).gcnArchName

    def has_bf16(self) -> bool:
        return not self.architecture.startswith(AMD_WITHOUT_BF16)

    def has_tf32(self) -> bool:
        return self.architecture.startswith(AMD_WITH_TF32)

    def libraries(self) -> dict[str, str]:
        return {"rocm": str(torch.version.hip), "miopen": str(torch.backends.cudnn.version())}

    def energy_counter(self) -> None:
        return None

    def uuids(self) -> list[str]:
        return []


class Xpu(Gpu):
    backend = "xccl"

    @staticmethod
    def as_torch_sees(machine: Machine) -> Machine:
        device, names = usable_by(torch)
        return replace(machine, gpus=tuple(names), gpu_device=device)

    def flags(self) -> dict[str, Any]:
        return super().flags() | {"cudnn_autotune": False}

    def facts(self) -> dict[str, Any]:
        driver = torch.xpu.get_device_properties(self.handle).driver_version
        return super().facts() | {"gpu_driver": driver}

    def libraries(self) -> dict[str, str]:
        return {"sycl": str(torch.version.xpu)}


DEVICES: dict[str, type[Device]] = {
    "cpu": Cpu,
    "cuda": Rocm if torch.version.hip else Cuda,
    "mps": Mps,
    "xpu": Xpu,
}


def require_hardware(target_name: str, needs: Needs) -> None:
    """Refuse a target unless torch itself can use its hardware. There is no fallback."""
    with about(f"targets.{target_name}: "):
        if reason := why_not(needs, DEVICES[needs.device].as_torch_sees(this_machine())):
            raise InputError(f"{reason}. Run it on that hardware, or change the target.")


def is_out_of_memory(error: BaseException) -> bool:
    """Also match by the message, since only CUDA's allocator has an exception of its own."""
    if re.search("unable to find (an engine|a valid cudnn)", str(error), re.I):
        free, total = torch.cuda.mem_get_info()  # cuDNN says that if no workspace fits, too
        return total - free > NEARLY_FULL * total
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or says_out_of_memory(str(error))
