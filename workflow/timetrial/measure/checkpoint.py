"""Save a run, and take it up again at the same sample with the same clocks."""

import os
import sys
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from timetrial.measure.loop import Trainer
from timetrial.measure.trace import Trace
from timetrial.study.files import digest, discard
from timetrial.study.recipe import PLACES
from timetrial.study.record import Record
from timetrial.study.spec import Spec

MET_ON_THE_WAY = ("data_in", "compiled_on_the_clock")  # these may differ between attempts
CARRIED_OVER = {"checkpoints", "usage", "evaluations", "quality", "reached"}


@dataclass
class Checkpoint:
    path: Path
    identity: str
    trainer: Trainer
    trace: Trace

    def save(self, seconds: dict[str, float], record: Record) -> None:
        """Every rank calls this, and rank 0 writes. The old file stays until the new is whole."""
        trainer, team = self.trainer, self.trainer.team
        by_rank = team.gather({"trace": self.trace.state(), "random": _random_state(team.device)})
        if team.rank:
            return
        state = {
            "identity": self.identity,
            "seconds": seconds,
            "resumes": record.resumes,
            "carried": record.model_dump(mode="json", include=CARRIED_OVER),
            "met": {key: record.effective.get(key) for key in MET_ON_THE_WAY},
            "by_rank": by_rank,
            **{name: part.state_dict() for name, part in _parts(trainer).items()},
        }
        partial = self.path.with_suffix(".partial")
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                torch.save(state, file)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self.path)
        except (OSError, RuntimeError) as error:  # torch reports a full disk as a RuntimeError
            discard(partial)
            with suppress(OSError):  # the log is on that disk too
                print(f"Training goes on without a checkpoint: {error}", file=sys.stderr)

    def restore(self, record: Record) -> dict[str, float]:
        """The earlier attempts' clocks. What else they met goes into the record."""
        team, state = self.trainer.team, self._read()
        if not all(team.gather(state is not None)) or state is None:
            return {}
        for name, part in _parts(self.trainer).items():
            part.load_state_dict(state[name])
        mine = state["by_rank"][team.rank]
        self.trace.restore(mine["trace"])
        torch.set_rng_state(mine["random"][0])
        if team.device.type != "cpu":
            torch.get_device_module(team.device).set_rng_state(mine["random"][1], team.device)
        earlier = Record.model_validate(record.model_dump() | state["carried"])
        for name in CARRIED_OVER:
            setattr(record, name, getattr(earlier, name))
        record.resumes, met = state["resumes"] + 1, state["met"]
        record.effective["compiled_on_the_clock"] = met["compiled_on_the_clock"]
        if met["data_in"]:
            places = met["data_in"], record.effective["data_in"]
            record.effective["data_in"] = max(places, key=PLACES.index)
        return state["seconds"]

    def _read(self) -> dict[str, Any] | None:
        if not self.path.exists():
            return None
        try:
            with zipfile.ZipFile(self.path) as archive:  # torch writes checksums, but reads none
                if damaged := archive.testzip():
                    raise ValueError(damaged)
            state = torch.load(self.path, map_location="cpu", weights_only=True)
            if state["identity"] == self.identity:
                return state
            reason = "is from other data, code or hardware, or its run has finished"
        except Exception:  # each kind of damage has an exception of its own
            reason = "is damaged"
        print(f"Starting from the beginning: {self.path} {reason}.", file=sys.stderr)
        return None


def identity(spec: Spec, record: Record) -> str:
    """What must be the same for two stretches of training to count as one measurement."""
    return digest(
        [
            record.hashes.model_dump(),
            {key: value for key, value in record.effective.items() if key not in MET_ON_THE_WAY},
            record.hardware.gpus or record.hardware.cpu,
            str(torch.__version__),
            # A checkpoint that outlived its run must not become a second record.
            sorted(path.name for path in spec.folder.glob(spec.record_path("*").name)),
        ]
    )


def _parts(trainer: Trainer) -> dict[str, Any]:
    return {"model": trainer.model, "optimizer": trainer.optimizer, "scaler": trainer.scaler}


def _random_state(device: torch.device) -> list[torch.Tensor]:
    if device.type == "cpu":
        return [torch.get_rng_state()]
    return [torch.get_rng_state(), torch.get_device_module(device).get_rng_state(device)]
