"""GPUs that NVIDIA's library does not know: AMD's, Intel's, and those with no driver.

Run as a program, it prints what torch can use. Planning then need not import torch itself.
"""

import json
import subprocess
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from runpy import run_path
from typing import Any, NamedTuple

PCI = Path("/sys/bus/pci/devices")
GPU_CLASSES = ("0x03", "0x12")  # displays, and accelerators such as the MI300
VENDORS = {"0x10de": "NVIDIA", "0x1002": "AMD", "0x8086": "Intel"}
BUILDS = {"AMD": ("hip", "a ROCm build"), "Intel": ("xpu", "an XPU build")}  # in torch.version


class OtherGpus(NamedTuple):
    device: str = "cuda"  # torch's name for them, which is also `cuda` under ROCm
    names: tuple[str, ...] = ()
    unusable: str | None = None  # why a GPU of this machine cannot be used


@cache
def other_gpus() -> OtherGpus:
    """Call it only if NVIDIA's library has found no GPU."""
    vendors = _vendors()
    for vendor in (vendor for vendor in BUILDS if vendor in vendors):
        if _torch_build().get(BUILDS[vendor][0]):
            device, names = _ask_torch()
            fix = "Check its driver, and that you may open /dev/dri and, for AMD, /dev/kfd"
            unusable = None if names else f"torch cannot use this machine's {vendor} GPU. {fix}"
            return OtherGpus(device, tuple(names), unusable)
    if "NVIDIA" in vendors:
        fix = "Install the driver, or start the container with its GPUs"
        return OtherGpus(unusable=f"this machine's NVIDIA GPU has no driver that answers. {fix}")
    if vendors:
        vendor = vendors[0]
        return OtherGpus(unusable=f"this machine's {vendor} GPU needs {BUILDS[vendor][1]} of torch")
    return OtherGpus()


def _vendors() -> list[str]:
    cards = (card for card in PCI.glob("*") if (card / "class").read_text().startswith(GPU_CLASSES))
    found = {(card / "vendor").read_text().strip() for card in cards}
    return [vendor for number, vendor in VENDORS.items() if number in found]


def _torch_build() -> dict[str, Any]:
    found = find_spec("torch")
    return (
        run_path(str(Path(found.origin).with_name("version.py"))) if found and found.origin else {}
    )


def _ask_torch() -> tuple[str, list[str]]:
    if torch := sys.modules.get("torch"):
        return usable_by(torch)
    done = subprocess.run([sys.executable, "-P", __file__], capture_output=True, text=True)
    return ("cuda", []) if done.returncode else json.loads(done.stdout.splitlines()[-1])


def usable_by(torch: Any) -> tuple[str, list[str]]:
    if not (accelerator := torch.accelerator.current_accelerator(check_available=True)):
        return "cuda", []
    name_of = torch.get_device_module(accelerator).get_device_name
    return accelerator.type, [name_of(index) for index in range(torch.accelerator.device_count())]


if __name__ == "__main__":
    print(json.dumps(usable_by(__import__("torch"))))
