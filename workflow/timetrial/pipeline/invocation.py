"""One invocation of Snakemake: the object that the rules ask for their files and settings."""

import shlex
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from timetrial.cluster.resources import resources_for
from timetrial.common.files import CALL_VARIABLE, PACKAGE, PROJECT, digest
from timetrial.data.source import Source, distinct
from timetrial.data.store.manifest import MANIFEST
from timetrial.launch.environment import own_environment
from timetrial.pipeline.receipts import run_names, run_number
from timetrial.pipeline.scratch import Scratch
from timetrial.running.inputs import originals_for
from timetrial.running.work import Work
from timetrial.study.spec import Spec

RESUBMISSIONS = 10


@dataclass
class Invocation:
    """The rules are asked only for data that is missing, so `-F` fetches and prepares nothing."""

    work: Work
    scratch: Scratch
    published: Scratch  # this invocation's; or an earlier one's, while its report is still true
    sources: dict[str, Source] = field(default_factory=dict)  # by workload
    is_deployed: bool = False  # with conda or containers
    interrupted: bool = False

    @property
    def has_a_job_for_each_run(self) -> bool:
        """Otherwise one job does them all, which spares each run the start of a job."""
        return bool(self.work.scheduler or self.is_deployed)

    @property
    def python(self) -> str:
        """How a job starts Python. With conda or a container, it is that environment's."""
        path = own_environment()["PYTHONPATH"]
        if self.is_deployed and PROJECT.is_relative_to(PACKAGE):
            # Beside an installed package lies this Python's torch, which would hide that one's.
            path = str(self._link(PACKAGE).parent.absolute())
        variables = [f"PYTHONPATH={path}", f"{CALL_VARIABLE}={self.published.folder}"]
        python = "python" if self.is_deployed else sys.executable
        # `exec`, because a shell in between would die of SIGTERM while the run is saving itself.
        return f"exec env {shlex.join([*variables, python])}"

    @cached_property
    def data_dir(self) -> Path:
        """The study's, or a link to it if Snakemake would take its braces for a wildcard."""
        folder = self.work.study.data_dir
        return self._link(folder.absolute()) if "{" in str(folder) else folder

    @cached_property
    def missing_stores(self) -> list[Path]:
        sources = distinct(self.sources[name] for name in self.work.needs_data if self.sources)
        return [self._output(each.store / MANIFEST) for each in sources if not each.manifest()]

    def missing_downloads(self, dataset: str | None = None, generated: bool = True) -> list[Path]:
        """The downloads that are still to do: all, or those of one dataset's workloads."""
        if not self.sources:  # in a cluster job, which starts only once they are done
            return []
        work = self.work
        names = [n for n in work.needs_data if dataset in (None, self.sources[n].folder_name)]
        names = [name for name in names if generated or not self.sources[name].is_generated]
        originals = originals_for(work.model_copy(update={"needs_data": names}), self.sources)
        paths = {each.path for each in originals if not each.is_users}
        return sorted(self._output(path) for path in paths if not path.exists())

    @cached_property
    def runs(self) -> dict[str, Spec]:
        return run_names(self.work)

    def add_runs(self, wave_file: str) -> list[Path]:
        """Learn of the runs that `replan` has added, and return their receipts."""
        names = Path(wave_file).read_text(encoding="utf-8").split()
        if set(names) - set(self.runs):
            self.work = self.scratch.work()
            self.runs = run_names(self.work)
        return [self.scratch.receipt(name) for name in names]

    @property
    def retries(self) -> int:
        """On a cluster, a job fails when it is preempted or out of time. A crash is not retried."""
        return RESUBMISSIONS if self.work.scheduler else 0

    def priority(self, run: str) -> int:
        return len(self.runs) - run_number(run) + 1

    def container(self, run: str) -> str | None:
        image = self.runs[run].target.image
        return image if image is None or image.endswith(".sif") else f"docker://{image}"

    def resources(self) -> dict[str, Callable[[Any], int | str | None]]:
        """For each resource that any run needs, a function of the run's wildcards."""
        if not (scheduler := self.work.scheduler):
            return {}

        # Once one run sets `slurm_extra`, Snakemake no longer gives the others the default.
        is_set = any("-" in (spec.target.gpu_type or "") for spec in self.work.runs)
        extra = self.work.slurm_extra if is_set else ""
        wanted = partial(resources_for, scheduler=scheduler, extra=extra)

        def amount(name: str, wildcards: Any) -> int | str | None:
            return wanted(self.runs[wildcards.run].target).get(name)

        names = {name for spec in self.work.runs for name in wanted(spec.target)}
        return {name: partial(amount, name) for name in sorted(names)}

    def _output(self, path: Path) -> Path:
        return self.data_dir / path.relative_to(self.work.study.data_dir.absolute())

    def _link(self, folder: Path) -> Path:
        link = self.scratch.folder.parent / f"link-{digest(str(folder))}" / PACKAGE.name
        for each in (folder, link.parent):
            each.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            link.symlink_to(folder)
        return link
