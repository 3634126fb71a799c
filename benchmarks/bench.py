"""What all parts share: the options, the workloads, and how results are printed."""

import os
import subprocess
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from timetrial.common.errors import require_choice
from timetrial.common.files import PROJECT
from timetrial.data.source import Source
from timetrial.running.inputs import with_prepared_data
from timetrial.study.loading import load_study
from timetrial.study.settings import Target
from timetrial.study.spec import Spec
from timetrial.study.workload import Workload


@dataclass(frozen=True)
class Bench:
    folder: Path
    cores: int
    device: str
    rounds: int
    models: list[str]
    compile: bool

    def workloads(self) -> dict[str, Workload]:
        default = load_study([PROJECT / "config/six-models.yaml"]).workloads
        names = [require_choice(name, default, "model") for name in self.models] or default
        return {name: default[name] for name in names}

    def spec(self, workload: Workload, threads: int | None = None, **more: Any) -> Spec:
        """With its data prepared and decoded."""
        spec = Spec(
            workload_name="bench",
            workload=workload,
            target_name="here",
            target=Target(device=self.device, threads=threads or self.cores),
            runs_dir=self.folder / "runs",
            data_dir=self.folder / "data",
            **more,
        )
        return with_prepared_data(spec)


def files_of(spec: Spec) -> Path:
    return Source.of(spec.workload, spec.dataset, spec.data_dir).root


def samples_folder() -> Path | None:
    if folder := os.environ.get("TIMETRIAL_SAMPLES"):
        return Path(folder).resolve()
    print("Skipped what needs real data: set TIMETRIAL_SAMPLES to the folder of sample datasets.")
    return None


def seconds_of(command: list[Any], folder: Path, variables: dict[str, str] | None = None) -> float:
    start = time.monotonic()
    subprocess.run(command, cwd=folder, env=variables, check=True, capture_output=True)
    return time.monotonic() - start


def header(*names: str) -> None:
    row(*names)
    row(*["---"] * len(names))


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def span(values: Iterable[float], digits: int) -> str:
    low, *_, high = sorted([*values] * 2)
    return f"{low:.{digits}f}–{high:.{digits}f}"
