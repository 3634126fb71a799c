"""The hardware and software of a run. No host name, user name or path goes into a record."""

import platform
import sys
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

import psutil
import torch

from timetrial.measure.team import Team
from timetrial.study.machine import gpu_driver, this_machine
from timetrial.study.record import Hardware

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


def hardware(team: Team) -> Hardware:
    machine = this_machine()
    gpu = torch.cuda.get_device_properties(team.device) if team.device.type == "cuda" else None
    built_in = [machine.cpu] if team.device.type == "mps" else []
    return Hardware(
        cpu=machine.cpu,
        cores=machine.cores,
        arch=machine.arch,
        memory_bytes=psutil.virtual_memory().total,
        system=platform.system(),
        gpus=team.gather(gpu.name) if gpu else built_in,
        gpu_memory_bytes=gpu.total_memory if gpu else None,
        gpu_driver=gpu_driver() if gpu else None,
        gpu_busy=any(team.gather(team.found_busy)) if gpu else None,
    )


def libraries(device: torch.device) -> dict[str, str]:
    versions = {"python": platform.python_version(), "torch": str(torch.__version__)}
    for module, distribution in LIBRARIES.items():
        with suppress(PackageNotFoundError):  # run from a bare checkout, timetrial has no version
            if module in sys.modules:
                versions[distribution] = version(distribution)
    if device.type == "cuda":
        versions |= {"cuda": str(torch.version.cuda), "cudnn": str(torch.backends.cudnn.version())}
    return versions


def model_facts(model: torch.nn.Module) -> dict[str, int | str]:
    """A Transformer is a model with both attention and LayerNorm; a CNN may have either."""
    modules = list(model.modules())
    attends = any("attention" in type(module).__name__.lower() for module in modules)
    normalises = any(isinstance(module, torch.nn.LayerNorm) for module in modules)
    return {
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "family": "Transformer" if attends and normalises else "CNN",
    }
