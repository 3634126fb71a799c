"""What this machine has, found without torch, and which targets it can serve."""

import math
import os
import platform
import re
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from timetrial.common.other_gpus import OtherGpus, other_gpus

GPU_DEVICES = {"cuda": "NVIDIA or AMD", "xpu": "Intel"}  # one GPU for each process, and whose
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
MIG = " MIG"  # after the name of a card, for a slice of it
BUSY_PERCENT = 20
SECONDS_TO_SETTLE = 3  # NVIDIA gives 1 to 3 for a GPU to clear its memory
IDLE_BYTES = 2 * 2**30  # of a GPU: our own context, and a desktop

Value = TypeVar("Value")


@dataclass(frozen=True)
class Needs:
    """What a target asks of each machine that it runs on."""

    device: str
    processes: int = 1
    threads: int | None = None
    expect: str | None = None
    arch: str | None = None


@dataclass(frozen=True)
class Machine:
    cpu: str
    cores: int
    arch: str
    gpus: tuple[str, ...] = ()
    has_mps: bool = False
    gpu_device: str = "cuda"  # what a target calls those GPUs
    unusable_gpu: str | None = None  # why one that is present cannot be used

    def threads_for(self, target: Needs) -> int:
        """Cores for each process: what the target says, or an equal share."""
        return target.threads or max(1, self.cores // target.processes)


def this_machine() -> Machine:
    arch = ARCHITECTURES.get(platform.machine(), platform.machine().lower())
    apple_silicon = sys.platform == "darwin" and arch == "arm64"
    if nvml(lambda api: api.nvmlDeviceGetCount()):
        gpus = OtherGpus(names=tuple(name for _, name in usable_gpus()))
    else:
        gpus = other_gpus()
    cpu = cpu_name() or f"{arch} CPU"
    return Machine(cpu, usable_cores(), arch, gpus.names, apple_silicon, gpus.device, gpus.unusable)


def why_not(target: Needs, machine: Machine) -> str | None:
    """Why the machine cannot serve the target, or None if it can."""
    if target.arch not in (None, machine.arch):
        return f"it needs {target.arch}, and this machine is {machine.arch}"
    if target.device == "mps" and not machine.has_mps:
        return "it needs an Apple GPU, and this machine has none"
    gpus = machine.gpus if machine.gpu_device == target.device else ()
    if (maker := GPU_DEVICES.get(target.device)) and len(gpus) < target.processes:
        needed = f"an {maker} GPU" if target.processes == 1 else f"{target.processes} {maker} GPUs"
        found = machine.unusable_gpu or f"this machine has {len(gpus) or 'none'}"
        return f"it needs {needed}, and {found}"
    if (cores := machine.threads_for(target) * target.processes) > machine.cores:
        return f"it needs {cores} cores, and {machine.cores} can be used here"
    for name in gpus[: target.processes] or [machine.cpu]:
        # Whole words only: an A100 is no A10, and a GH200 is no H200.
        if target.expect and f"-{slug(target.expect)}-" not in f"-{slug(name)}-":
            return f"it expects '{target.expect}', and this machine has '{name}'"
    return None


def usable_gpus() -> list[tuple[str, str]]:
    """The UUID and the name of each NVIDIA GPU that this process may use."""
    return visible_gpus(nvml(_nvidia_cards) or [], os.environ.get("CUDA_VISIBLE_DEVICES"))


def holds_other_data(gpu: str, used: int, total: int) -> bool:
    """Whether so many bytes are in use that another program must be on this GPU."""
    if is_superchip(gpu):  # there, the host's file cache can fill its memory
        return False
    return used > max(IDLE_BYTES, total * BUSY_PERCENT / 100)


def stays_busy(percent: Callable[[], int]) -> bool:
    """Read a GPU's load again if it is high, since that is so while the driver starts."""
    if percent() < BUSY_PERCENT:
        return False
    time.sleep(SECONDS_TO_SETTLE)
    return percent() >= BUSY_PERCENT


def is_superchip(gpu: str) -> bool:
    """Whether it is one module with a Grace CPU, as the GH200 and the GB200 are."""
    return bool(re.search(r"\bG[HB]\d", gpu))


def usable_cores(cgroups: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that affinity, Slurm and the cgroup quota allow: not always the whole node."""
    visible = os.cpu_count() or 1
    if sys.platform == "linux":
        visible = len(os.sched_getaffinity(0))
    allotted = int(os.environ.get("SLURM_CPUS_PER_TASK") or visible)  # not every Slurm binds
    return max(1, math.floor(min([visible, allotted, *_quotas(cgroups)])))


def throttled_seconds(cgroups: Path = Path("/sys/fs/cgroup")) -> float:
    """How long a CPU quota has held this process's group up so far, summed over its cores."""
    texts = (_text(cgroups / group / "cpu.stat") for group in _own_groups())
    counts = (int(each) for text in texts for each in re.findall(r"throttled_usec (\d+)", text))
    return max(counts, default=0) / 1e6


def hardware_of_host(machine: Machine) -> tuple[str, int, str, int, str]:
    """The first fields of a record's `hardware`."""
    return machine.cpu, machine.cores, machine.arch, total_memory(), platform.system()


def peak_bytes(whose: int = resource.RUSAGE_SELF) -> int:
    """The most memory that this process, or the largest of its ended children, has held."""
    peak = resource.getrusage(whose).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def page_bytes() -> int:
    return os.sysconf("SC_PAGE_SIZE")


def total_memory() -> int:
    return page_bytes() * os.sysconf("SC_PHYS_PAGES")


def usable_memory(cgroups: Path = Path("/sys/fs/cgroup")) -> int:
    """The bytes that the host, Slurm and the cgroup allow, however many are in use."""
    limits = [total_memory(), int(os.environ.get("SLURM_MEM_PER_NODE") or 0) * 2**20]  # 0: all
    for group in _own_groups():
        files = cgroups / group / "memory.max", cgroups / "memory" / group / "memory.limit_in_bytes"
        limits += [int(text) for text in map(_text, files) if text.isdigit()]
    return min(filter(None, limits))


def cpu_has_bf16() -> bool:
    """Whether it has instructions for bf16 that oneDNN may use. Emulating them is very slow."""
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA", "ALL").upper()
    is_allowed = any(word in limit for word in ("ALL", "DEFAULT", "BF16", "FP16", "AMX", "AVX10"))
    return is_allowed and "avx512_bf16" in _text(Path("/proc/cpuinfo"))


def nvml(query: Callable[[Any], Value]) -> Value | None:
    """Ask NVIDIA's management library. None without the library, a driver or that reading."""
    with suppress(ImportError):
        import pynvml

        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            return query(pynvml)
    return None


def _own_groups() -> list[Path]:
    memberships = [line.split(":", 2)[2] for line in _text(Path("/proc/self/cgroup")).splitlines()]
    groups = {group for path in ["/", *memberships] for group in (Path(path), *Path(path).parents)}
    return [group.relative_to("/") for group in groups]


def _quotas(cgroups: Path) -> Iterator[float]:
    for group in _own_groups():
        v1 = [cgroups / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
        for limit in (_text(cgroups / group / "cpu.max"), " ".join(map(_text, v1))):
            if found := re.fullmatch(r"(\d+) (\d+)", limit):
                yield int(found[1]) / int(found[2])


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def cpu_name() -> str:
    if sys.platform == "darwin":
        return _output("sysctl", "-n", "machdep.cpu.brand_string")
    # Arm kernels leave the name out of /proc/cpuinfo; lscpu knows it.
    pattern = re.compile(r"^\s*model name\s*:\s*(\w.*)$", re.I | re.M)
    found = pattern.search(_text(Path("/proc/cpuinfo"))) or pattern.search(_output("lscpu"))
    return " ".join(found[1].split()) if found else ""


def _output(*command: str) -> str:
    try:
        english = {**os.environ, "LC_ALL": "C"}
        return subprocess.run(command, capture_output=True, text=True, env=english).stdout.strip()
    except OSError:
        return ""


def _nvidia_cards(api: Any) -> list[tuple[str, str]]:
    handles = map(api.nvmlDeviceGetHandleByIndex, range(api.nvmlDeviceGetCount()))
    return [(api.nvmlDeviceGetUUID(each), _card_name(api, each)) for each in handles]


def _card_name(api: Any, handle: Any) -> str:
    """Under MIG a process gets only a slice, which must not pass for the whole card."""
    name = api.nvmlDeviceGetName(handle)
    with suppress(api.NVMLError, AttributeError):  # most cards have no such mode
        is_sliced, _pending = api.nvmlDeviceGetMigMode(handle)
        if is_sliced:
            return name + MIG
    return name


def visible_gpus(cards: list[tuple[str, str]], selection: str | None) -> list[tuple[str, str]]:
    """The (UUID, name) cards that a CUDA_VISIBLE_DEVICES value leaves."""
    if selection is None:
        return cards
    visible = []
    for entry in (entry.strip() for entry in selection.split(",")):
        if entry.startswith("MIG-") and cards:
            return [
                (entry, cards[0][1].removesuffix(MIG) + MIG)
            ]  # a process sees one slice at most
        matches = [
            (uuid, name)
            for index, (uuid, name) in enumerate(cards)
            if entry == str(index) or (entry.startswith("GPU-") and uuid.startswith(entry))
        ]
        if not matches:
            break  # CUDA ignores everything from the first entry that it does not know
        visible.append(matches[0])
    return visible


def slug(text: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", text.lower()))
