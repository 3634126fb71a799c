"""The processes of one run, and the device that each of them has."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeVar

import torch
import torch.distributed as dist

from timetrial.study.errors import InputError
from timetrial.study.machine import this_machine, why_not
from timetrial.study.settings import Target

BUSY_PERCENT = 20
IDLE_BYTES = 2 * 2**30  # our own context, and a desktop

Value = TypeVar("Value")


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1
    cores: int = 1  # for each process
    found_busy: bool = False

    def synchronize(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        elif self.device.type == "mps":
            torch.mps.synchronize()

    def meet(self) -> None:
        """Return once every rank's device is idle."""
        if self.size > 1:
            dist.all_reduce(torch.zeros(1, device=self.device))
        self.synchronize()

    def gather(self, value: Value) -> list[Value]:
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def disband(self) -> None:
        if self.size > 1:
            dist.destroy_process_group()


def require_hardware(name: str, target: Target) -> None:
    """Refuse unless torch itself can use what the target names. There is no fallback."""
    machine = this_machine()
    if target.device == "cuda":
        if not torch.backends.cuda.is_built():
            raise InputError(
                f"targets.{name}: torch {torch.__version__} is a CPU-only build. Install a CUDA "
                "build; pytorch.org/get-started gives the command for each platform."
            )
        if machine.gpus and not torch.cuda.is_available():
            raise InputError(
                f"targets.{name}: torch is built for CUDA {torch.version.cuda} and cannot use this "
                "machine's GPU. Update the driver, or install a torch for an older CUDA."
            )
        names = map(torch.cuda.get_device_name, range(torch.cuda.device_count()))
        machine = replace(machine, gpus=tuple(names) if torch.cuda.is_available() else ())
    machine = replace(machine, has_mps=torch.backends.mps.is_available())
    if reason := why_not(target, machine):
        raise InputError(
            f"targets.{name}: {reason}. Run it on that hardware, or change the target."
        )


def is_busy(gpu: torch.device) -> bool:
    """Before this run has used it. A container hides other processes, but not their load."""
    with suppress(Exception):  # NVML may be missing, and has no reading for a MIG slice
        if torch.cuda.utilization(gpu) >= BUSY_PERCENT:
            return True
    free, total = torch.cuda.mem_get_info(gpu)
    return total - free > max(IDLE_BYTES, total * BUSY_PERCENT / 100)


def assemble(name: str, target: Target) -> Team:
    require_hardware(name, target)
    rank, size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if size != target.ranks:
        raise InputError(
            f"targets.{name}.processes: {target.ranks} are asked for, but {size} were started. "
            "Start the run with `timetrial run`, which calls torchrun itself."
        )
    device, busy = torch.device(target.device), False
    if target.device == "cuda":
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
        busy = is_busy(device)
    cores = this_machine().threads_for(target)
    torch.set_num_threads(cores)
    if size > 1:
        dist.init_process_group("nccl" if target.device == "cuda" else "gloo")
    return Team(device, rank, size, cores, busy)


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA's allocator has an exception of its own; the others say it in words."""
    signs = ("out of memory", "can't allocate memory", "alloc_failed", "not enough memory")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(
        sign in str(error).lower() for sign in signs
    )
