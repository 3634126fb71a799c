"""How much memory a target has, as far as the study or this machine says."""

import re
from typing import NamedTuple

from timetrial.common.machine import Machine, nvml, slug, usable_gpus, usable_memory, why_not
from timetrial.study.settings import Target

GIB = 2**30
# In GiB, from the makers' data sheets. Of a GPU that is sold in several sizes, it is the smallest.
KNOWN_GPUS = {
    "gh200": 96,
    "h200": 140,
    "h100": 80,
    "a100": 40,
    "a40": 45,
    "l40s": 45,
    "l40": 45,
    "a10": 22,
    "l4": 22,
    "v100": 16,
    "t4": 15,
    "a6000": 48,
    "4090": 24,
    "3090": 24,
    "mi300x": 192,
}
H100_NVL = 93
LARGER_GH200 = 140
SEVERAL_SIZES = ("a100", "v100")
# A GPU's context and workspaces, and what fragmentation leaves unusable.
RESERVED_GIB = 2
RESERVED_SHARE = 0.05


class Capacity(NamedTuple):
    gib: float
    reserve_gib: float
    remark: str = ""


def device_capacity(target: Target, machine: Machine) -> Capacity | None:
    """For each process. None if it is unknown."""
    is_here = not why_not(target.needs, machine)
    if target.device == "cpu":
        gib = host_gib(target) or (usable_memory() / GIB if is_here else None)
        return (
            Capacity(gib / target.processes, 1 + RESERVED_SHARE * gib / target.processes)
            if gib
            else None
        )
    remark = ""
    gib = target.device_memory_gb
    if not gib and is_here and machine.gpus:
        gib = _gib_here()
    if not gib:
        gib, remark = gib_by_name(
            slug(f"{target.expect or ''} {target.gpu_type or ''} {target.gpu_product or ''}")
        )
    return Capacity(gib, RESERVED_GIB + RESERVED_SHARE * gib, remark) if gib else None


def _gib_here() -> float | None:
    """Of the first GPU that this process may use, which may be a slice."""
    if not (gpus := usable_gpus()):
        return None
    uuid = gpus[0][0]
    total = nvml(lambda api: api.nvmlDeviceGetMemoryInfo(api.nvmlDeviceGetHandleByUUID(uuid)).total)
    return total / GIB if total else None


def gib_by_name(words: str) -> tuple[float | None, str]:
    """The size, and a remark if the name leaves it open."""
    name = next((each for each in KNOWN_GPUS if each in words.split("-")), "")
    if of_a_slice := re.search(r"(?<!\w)\dg\W?(\d+)gb", words):
        return int(of_a_slice[1]), ""
    if "mig" in words.split("-"):
        return None, ""
    if name == "gh200":  # whose name may also give the memory of its host
        return (LARGER_GH200 if re.search(r"144g|hbm3e", words) else KNOWN_GPUS[name]), ""
    if stated := re.findall(r"(\d+)gb", words):
        return int(stated[-1]), ""
    if name == "h100" and "nvl" in words.split("-"):
        return H100_NVL, ""
    gib = KNOWN_GPUS.get(name)
    remark = f"for the {name.upper()} with {gib} GB (set 'device_memory_gb' for a larger one)"
    return gib, remark if name in SEVERAL_SIZES else ""


def host_gib(target: Target) -> float | None:
    """What a scheduler is asked for, on each node."""
    return target.memory_gb * 1e9 / GIB if target.memory_gb else None
