"""Save a run, and continue it later at the same sample and with the same clocks."""

import sys
import uuid
import zipfile
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_type_hints

import torch
from torch.utils._pytree import tree_map_only

from timetrial.common.files import atomic_file, digest, discard
from timetrial.common.plain_json import from_plain
from timetrial.measure.history import History
from timetrial.measure.run import Run
from timetrial.measure.sharding import local
from timetrial.measure.step import Trainer
from timetrial.measure.weights import changing
from timetrial.records.parts import Measurement

MAY_DIFFER = ("data_in", "compiled_on_the_clock")  # of `effective`, between two attempts
PLACES = ("device", "host", "disk")  # for decoded data; a record names the furthest that was used
CARRIED_OVER = ("checkpoints", "usage", "evaluations", "quality", "reached")


class Checkpoint:
    def __init__(self, run: Run, trainer: Trainer, history: History) -> None:
        self.run = run
        self.history = history
        self.path = run.config.checkpoint
        self.trainer = trainer
        result = run.result
        self._identity = digest([_identity(run), result.imports, result.hardware.instruction_set])

    def save(self) -> None:
        """Every rank calls this. The old checkpoint stays until the new one is whole.

        Under FSDP2, each rank first writes its own shards to a file that rank 0's then names.
        """
        world = self.run.world
        stopwatch = self.run.stopwatch
        device = self.run.world.device
        random = [torch.get_rng_state()]
        if not device.is_cpu:
            random.append(device.module.get_rng_state())
        by_rank = world.all_gather({"trace": self.history.state(), "random": random})
        trainer = self.trainer
        weights: dict[str, Any] = {"model": changing(trainer.model, self.run.config.model)}
        weights["optimizer"] = trainer.optimizer.state_dict()
        if trainer.choices.uses_fsdp:
            stamp = world.all_gather(uuid.uuid4().hex[:8])[0]
            if not all(world.all_gather(_write(self._shards(stamp, world.rank), weights))):
                discard(self._shards(stamp, world.rank))
                return
            weights = {"shards": stamp}
        if world.rank != 0:
            return
        result = asdict(self.run.result)
        state = {
            "identity": self._identity,
            "curve_steps": sorted(self.history.curve_steps),
            "seconds": stopwatch.seconds | {"total": stopwatch.total()},
            "resumes": result["resumes"],
            "carried": {name: result[name] for name in CARRIED_OVER},
            "met": {key: result["effective"][key] for key in MAY_DIFFER},
            "by_rank": by_rank,
            "scaler": trainer.scaler.state_dict(),
            **weights,
        }
        if _write(self.path, state) and "shards" in state:
            for file in self.path.parent.glob(f"{self.path.name}.*"):
                if f".{state['shards']}." not in file.name:
                    discard(file)

    def _shards(self, stamp: str, rank: int) -> Path:
        return self.path.with_name(f"{self.path.name}.{stamp}.{rank}")

    def restore(self) -> None:
        """Continue from the checkpoint if every rank can read it, adding its clocks to ours."""
        world = self.run.world
        result = self.run.result
        seconds = self.run.stopwatch.seconds
        for unfinished in self.path.parent.glob(f".{self.path.name}.*"):  # left by a kill
            discard(unfinished)
        state = self._read()
        if not all(world.all_gather(state is not None)) or state is None:
            return
        trainer = self.trainer
        trainer.scaler.load_state_dict(state["scaler"])
        _copy_state(trainer, state)
        mine = state["by_rank"][world.rank]
        self.history.restore(mine["trace"])
        self.history.curve_steps = set(state["curve_steps"])
        torch.set_rng_state(mine["random"][0])
        if not world.device.is_cpu:
            world.device.module.set_rng_state(mine["random"][1])
        for name, value in state["carried"].items():
            setattr(result, name, from_plain(get_type_hints(Measurement)[name], value))
        for name, value in state["seconds"].items():
            seconds[name] = seconds.get(name, 0) + value
        result.resumes = state["resumes"] + 1
        effective = result.effective
        earlier = state["met"]
        effective.compiled_on_the_clock = earlier["compiled_on_the_clock"]
        if earlier["data_in"]:
            effective.data_in = max(earlier["data_in"], effective.data_in, key=PLACES.index)

    def _read(self) -> dict[str, Any] | None:
        if not self.path.exists():
            return None
        try:
            state = _load(self.path)
            if state["identity"] == self._identity:
                if "shards" in state:
                    state |= _load(self._shards(state["shards"], self.run.world.rank))
                return state
            reason = "is from other data, code or hardware, or its run has finished"
        except Exception:  # each kind of damage has an exception of its own
            reason = "is damaged"
        print(f"Starting from the beginning: {self.path} {reason}.", file=sys.stderr)
        return None


def _write(path: Path, state: dict[str, Any]) -> bool:
    try:
        with atomic_file(path) as file:
            torch.save(tree_map_only(torch.Tensor, local, state), file)
    except (OSError, RuntimeError) as error:  # torch reports a full disk as a RuntimeError
        with suppress(OSError):  # the log is on that disk too
            print(f"Training goes on without a checkpoint: {error}", file=sys.stderr)
        return False
    return True


def _load(path: Path) -> dict[str, Any]:
    """Map the file, so that it is never in memory beside the model."""
    with zipfile.ZipFile(path) as archive:  # torch writes checksums, but reads none
        if damaged := archive.testzip():
            raise ValueError(damaged)
    return torch.load(path, map_location="cpu", weights_only=True, mmap=True)


@torch.no_grad()
def _copy_state(trainer: Trainer, state: dict[str, Any]) -> None:
    """Copy into the tensors that warm-up has made, so that none stays mapped from the file."""
    own = trainer.model.state_dict()
    for name, value in state["model"].items():
        local(own[name]).copy_(value)
    optimizer = trainer.optimizer
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    for number, saved in state["optimizer"]["state"].items():
        weight = weights[number]
        mine = optimizer.state[weight]
        for name, value in saved.items():
            if name == "step" and name not in mine:  # warm-up never updated this weight
                mine[name] = value.clone().to(
                    weight.device if trainer.choices.fused_optimizer else "cpu"
                )
            elif name not in mine:
                mine[name] = torch.zeros_like(weight)
            local(mine[name]).copy_(value)


def _identity(run: Run) -> str:
    """A hash of what must be the same for two attempts to count as one measurement."""
    hardware = run.result.hardware
    effective = run.result.effective.as_stored()
    return digest(
        [
            asdict(run.config.hashes),
            {key: value for key, value in effective.items() if key not in MAY_DIFFER},
            hardware.gpus or hardware.cpu,
            str(torch.__version__),
            run.config.earlier_records,  # a checkpoint that outlived its run must not be a second
        ]
    )
