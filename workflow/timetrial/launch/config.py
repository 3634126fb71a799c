"""What the timed process is told: one run, with every choice that needs no torch already made.

These are plain dataclasses, so that the timed process needs only torch and its task's libraries.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from timetrial.common.machine import Needs
from timetrial.data.store.decoded import Decoded
from timetrial.records.parts import Hashes
from timetrial.study.tasks import TASKS, TaskInfo
from timetrial.tasks.models.config import ModelConfig

Mode = Literal["throughput", "time_to_quality", "forecast", "trial", "largest_batch", "profile"]


@dataclass(frozen=True)
class Training:
    """A workload's keys of the same names, as they come out for one target and repeat."""

    batch_size: int  # over all processes
    micro_batch: int
    steps: int  # of the whole schedule
    eval_every: int
    quality_target: float | None
    optimizer: str
    lr: float
    weight_decay: float
    lr_warmup: float
    clip_grad: float | None
    flip: bool
    crop: float
    seed: int


@dataclass(frozen=True)
class RunConfig:
    mode: Mode
    share: float  # of the steps, for a forecast
    probes: bool
    is_first_repeat: bool
    workload_name: str
    task: str
    model: ModelConfig
    training: Training
    target_name: str
    needs: Needs
    ranks: int  # on all nodes together
    recipe: dict[str, Any]  # its base, the keys that the user set, and `threads` from its `env`
    store: Path | None  # None only for a model that is checked before its data is prepared
    decoded: Decoded | None
    checkpoint: Path
    checkpoint_minutes: float
    hashes: Hashes = field(default_factory=lambda: Hashes(data="", code=""))
    earlier_records: list[str] = field(default_factory=list)  # of this repeat, by file name
    free_host_bytes: int = 0
    launched: float = 0  # Unix time, so that the start-up clock covers torchrun and the imports
    may_compile: bool = True
    may_capture: bool = True
    stall_minutes: float = 60
    packing: bool = False
    is_padded: bool = False  # the samples differ in length, and so the batches in shape
    predicted: tuple[int | None, int] | None = None  # as in the spec

    @property
    def predicts_memory(self) -> bool:
        """Whether its probes include that. A detector's would need real steps on the CPU."""
        has_probes = self.probes and self.mode in ("throughput", "time_to_quality")
        return has_probes and self.is_first_repeat and self.task != "detection"

    @property
    def info(self) -> TaskInfo:
        return TASKS[self.task]
