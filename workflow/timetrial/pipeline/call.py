"""One call of Snakemake: the object that the rules ask for their files and settings."""

import shlex
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from timetrial.cluster.resources import resources_for
from timetrial.data.download import weights_path
from timetrial.data.source import Source
from timetrial.measure.torchrun import python_path
from timetrial.pipeline.scratch import Scratch, Work, run_name, run_number
from timetrial.study.files import PACKAGE, PROJECT, digest
from timetrial.study.spec import Spec

RESUBMISSIONS = 10


@dataclass
class Call:
    work: Work
    scratch: Scratch
    published: Scratch  # this call's; or an earlier call's, while its report is still true
    to_prepare: list[Source] = field(default_factory=list)
    notebooks: dict[str, list[str]] = field(default_factory=dict)  # each with its figures
    interrupted: bool = False

    def command(self, own_environment: bool) -> str:
        """How a job starts. With conda or a container, `python` is that environment's."""
        python = "python" if own_environment else sys.executable
        command = [python, "-m", "timetrial.pipeline.jobs", str(self.published.folder)]
        path = python_path()
        if own_environment and PROJECT.is_relative_to(PACKAGE):
            # Beside an installed package lies this Python's torch, which would hide that one's.
            link = self.scratch.folder.parent / f"python-{digest(str(PACKAGE))}" / PACKAGE.name
            link.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                link.symlink_to(PACKAGE)
            path = str(link.parent.absolute())
        # `exec`, because a shell in between would die of SIGTERM while the run is saving itself.
        return f"exec env {shlex.join([f'PYTHONPATH={path}', *command])}"

    def download_for(self, key: str) -> list[Path]:
        sources = [source for source in self.to_prepare if source.key == key]
        return [self.scratch.receipt("download", s.name) for s in sources if s.needs_download]

    @property
    def data_receipts(self) -> list[Path]:
        study = self.work.study
        missing_weights = {
            weights: self.scratch.receipt("weights", name)
            for name in self.work.needs_data
            for entry in study.workloads[name].entries
            if (weights := entry.weights) and not weights_path(weights, study.data_dir).exists()
        }
        prepared = [self.scratch.receipt("prepare", source.key) for source in self.to_prepare]
        return [*prepared, *dict.fromkeys(missing_weights.values())]

    @property
    def run_names(self) -> list[str]:
        return [run_name(number, spec) for number, spec in enumerate(self.work.runs, 1)]

    @property
    def spec_files(self) -> list[Path]:
        return [self.scratch.spec_file(run) for run in self.run_names]

    @property
    def run_receipts(self) -> list[Path]:
        return [self.scratch.receipt("train", run) for run in self.run_names]

    @property
    def retries(self) -> int:
        """On a cluster, a job fails when it is preempted or out of time. A crash is not retried."""
        return RESUBMISSIONS if self.work.scheduler else 0

    def priority(self, run: str) -> int:
        return len(self.work.runs) - run_number(run) + 1

    def container(self, run: str) -> str | None:
        image = self._spec(run).target.image
        return image if image is None or image.endswith(".sif") else f"docker://{image}"

    def resources(self) -> dict[str, Callable[[Any], int | str | None]]:
        """For each resource that any run needs, a function of the run's wildcards."""
        if not (scheduler := self.work.scheduler):
            return {}

        def amount(name: str, wildcards: Any) -> int | str | None:
            return resources_for(self._spec(wildcards.run).target, scheduler).get(name)

        names = {name for spec in self.work.runs for name in resources_for(spec.target, scheduler)}
        return {name: partial(amount, name) for name in sorted(names)}

    def _spec(self, run: str) -> Spec:
        return self.work.runs[run_number(run) - 1]
