"""The hardware and software of a run. No host name, user name or path goes into a record."""

import platform
import sys
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

import torch

from timetrial.common.machine import this_machine, total_memory
from timetrial.measure.device import Device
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


def hardware(world: World) -> Hardware:
    machine, devices = this_machine(), world.all_gather(world.device.facts())
    host = machine.cpu, machine.cores, machine.arch, total_memory(), platform.system()
    found = Hardware(*host, **devices[world.rank])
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


def family(model: torch.nn.Module) -> str:
    """Call it a Transformer if it has both attention and LayerNorm. A CNN may have either."""
    modules = list(model.modules())
    attends = any("attention" in type(module).__name__.lower() for module in modules)
    normalises = any(isinstance(module, torch.nn.LayerNorm) for module in modules)
    return "Transformer" if attends and normalises else "CNN"
