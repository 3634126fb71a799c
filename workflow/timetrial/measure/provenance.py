"""The hardware and software of a run. No host name, user name or path goes into a record."""

import os
import platform
import re
import sys
import sysconfig
from collections.abc import Collection, Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from types import ModuleType

import torch
from torch import nn

from timetrial.common.machine import this_machine, total_memory
from timetrial.measure.device import Device, onednn_limit
from timetrial.measure.world import World
from timetrial.records.parts import Hardware

LIBRARIES = {  # by the module whose presence shows that the run used it
    "faster_coco_eval": "faster-coco-eval",
    "numpy": "numpy",
    "PIL": "pillow",
    "segmentation_models_pytorch": "segmentation-models-pytorch",
    "timetrial": "timetrial",
    "timm": "timm",
    "torchvision": "torchvision",
    "transformers": "transformers",
}
NOT_OWN = r"(timetrial|timetrial_own_model|torch)(\.|$)|_remote_module"  # torch generates some
SPEED_VARIABLES = (
    *("ATEN_CPU_CAPABILITY", "ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA", "MKL_ENABLE_INSTRUCTIONS"),
    *("ONEDNN_DEFAULT_FPMATH_MODE", "DNNL_DEFAULT_FPMATH_MODE", "MKL_CBWR", "MKL_DYNAMIC"),
    *("OMP_WAIT_POLICY", "OMP_PROC_BIND", "OMP_PLACES", "OMP_DYNAMIC", "OMP_THREAD_LIMIT"),
    *("GOMP_CPU_AFFINITY", "GOMP_SPINCOUNT", "KMP_AFFINITY", "KMP_BLOCKTIME"),
    *("LD_PRELOAD", "MALLOC_CONF", "MALLOC_ARENA_MAX", "GLIBC_TUNABLES", "THP_MEM_ALLOC_ENABLE"),
    *("CUDA_LAUNCH_BLOCKING", "CUDA_DEVICE_MAX_CONNECTIONS", "CUBLAS_WORKSPACE_CONFIG"),
    *("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_NO_CUDA_MEMORY_CACHING"),
    *("PYTORCH_ENABLE_MPS_FALLBACK", "TORCHINDUCTOR_MAX_AUTOTUNE", "TORCH_DISTRIBUTED_DEBUG"),
    *("NCCL_ALGO", "NCCL_PROTO", "NCCL_P2P_DISABLE", "NCCL_P2P_LEVEL", "NCCL_SHM_DISABLE"),
    *("NCCL_IB_DISABLE", "NCCL_NET_GDR_LEVEL"),
)


def hardware(world: World) -> Hardware:
    machine, devices = this_machine(), world.all_gather(world.device.facts())
    host = machine.cpu, machine.cores, machine.arch, total_memory(), platform.system()
    limit = f", with oneDNN limited to {onednn_limit()}" if onednn_limit() else ""
    instruction_set = torch.backends.cpu.get_cpu_capability() + limit
    found = Hardware(*host, instruction_set, **devices[world.rank])
    if found.gpus:
        found.gpus = [name for device in devices for name in device["gpus"]]
    if any(device.get("gpu_busy") for device in devices):
        found.gpu_busy = True
    return found


def libraries(device: Device) -> dict[str, str]:
    versions = {"python": platform.python_version(), "torch": str(torch.__version__)}
    for module, distribution in LIBRARIES.items():
        with suppress(PackageNotFoundError):  # run from a bare checkout, timetrial has no version
            if module in sys.modules:
                versions[distribution] = version(distribution)
    return versions | device.libraries()


def environment() -> dict[str, str]:
    """The variables that are known to change the speed. No other is ever recorded."""
    found = {name: os.environ[name] for name in SPEED_VARIABLES if os.environ.get(name)}
    return {name: re.sub(r"[^\s:,=]*/", "", value) for name, value in found.items()}  # no folders


def own_modules(model_file: Path, known: Collection[str]) -> Iterator[Path]:
    """The files of the modules that are not `known`, and belong to no installed library."""
    folder, python = model_file.absolute().parent, sysconfig.get_path("stdlib")
    for name, module in list(sys.modules.items()):
        if name in known or re.match(NOT_OWN, name) or not isinstance(module, ModuleType):
            continue
        file = Path(vars(module).get("__file__") or "").absolute()
        is_library = file.is_relative_to(python) or {"site-packages", "dist-packages"} & {
            *file.parts
        }
        has_user_name = {"home", "Users"} & set(Path(os.path.relpath(file, folder)).parts)
        if file.suffix == ".py" and not is_library and not has_user_name:
            yield file


def family(model: nn.Module, has_pixels: bool) -> str | None:
    """The kind of model, by its layers. None if it is neither kind, as an MLP or an LSTM is."""
    names = " ".join(type(module).__name__.lower() for module in model.modules())
    normalises = re.search(r"rms_?norm", names) or any(
        isinstance(module, nn.LayerNorm) for module in model.modules()
    )
    if re.search("attention|attn", names) and (normalises or not has_pixels):
        return "Transformer"  # a CNN may have attention or LayerNorm, but seldom both
    convolutions = (module for module in model.modules() if isinstance(module, nn.Conv2d))
    slides = any(each.kernel_size > each.stride for each in convolutions)  # not only patches
    return "CNN" if has_pixels and slides else None
