"""Checks that stop a study before its first run."""

import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from timetrial.common.errors import InputError, about
from timetrial.common.files import digest
from timetrial.common.machine import Machine
from timetrial.common.messages import counted, say
from timetrial.common.plain_json import to_json
from timetrial.data.fetch.download import download_weights
from timetrial.data.fetch.models import download_model
from timetrial.data.source import Source
from timetrial.data.store.manifest import Manifest
from timetrial.launch.channel import CHECKING
from timetrial.launch.environment import interpreter, users_environment, with_recipe, with_timetrial
from timetrial.launch.resolve import run_config
from timetrial.launch.scripts.program import script_program
from timetrial.records.protocol import PROTOCOL
from timetrial.study.command import Command
from timetrial.study.recipe import Recipe
from timetrial.study.spec import Spec

QUIET_SECONDS = 10  # after that, each model is named as it is checked
FOR_ANOTHER_PYTHON = (
    "For a built-in workload, its 'python' must be 3.11 or newer, with torch 2.11 or newer and "
    "the model's libraries."
)


def check_commands(specs: Sequence[Spec], machine: Machine) -> None:
    """Refuse a command whose program, script, folder or interpreter is not on this machine."""
    for spec in {spec.cell: spec for spec in specs}.values():
        if isinstance(spec.workload, Command):
            script_program(spec, spec.workload, machine, Path())


def check_models(specs: Sequence[Spec], *, models_only: bool, run_here: bool) -> None:
    """Check the models with the software that will train them, if that is on this machine."""
    by_software = defaultdict(list)
    for spec in specs:
        is_own = run_here and (spec.software.python or spec.software.env)
        by_software[spec.recipe if is_own else ""].append(spec)
    for name, alike in by_software.items():
        _check_with(name, alike[0].software if name else Recipe(), alike, models_only)


def _check_with(name: str, recipe: Recipe, specs: Sequence[Spec], models_only: bool) -> None:
    """Run measure/preflight.py, in a process of its own so that Snakemake never loads torch."""
    python = interpreter(name, recipe) or sys.executable
    problem, start = [], time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        variables = with_recipe(users_environment(), name, recipe) | {"PYTHONUTF8": "1"}
        configs, log = Path(scratch, "configs"), Path(scratch, "log")
        configs.write_text("\n".join(to_json(run_config(spec)) for spec in specs), encoding="utf-8")
        with (
            configs.open() as stdin,
            log.open("w") as stderr,
            subprocess.Popen(
                [python, "-m", "timetrial.measure.preflight", *["--models-only"] * models_only],
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env=with_timetrial(variables, recipe, Path(scratch)),
                encoding="utf-8",
            ) as process,
        ):
            for line in process.stdout or ():
                if not line.startswith(CHECKING):
                    problem.append(line)
                elif time.monotonic() - start > QUIET_SECONDS:
                    say(f"  {line.strip()}")
        last = ["it was killed", *log.read_bytes().decode(errors="replace").strip().splitlines()][
            -1
        ]
    with about(f"recipes.{name}: " if name else ""):
        if process.returncode:
            fix = FOR_ANOTHER_PYTHON if recipe.python else "`make setup` reinstalls torch."
            raise InputError(f"the models could not be checked ({last}). {fix}")
        if problem:
            raise InputError("".join(problem).strip())


def check_new_models(specs: Sequence[Spec], passed: Path, *, models_only: bool) -> None:
    """Skip those that have passed before: a check takes seconds, and a dry run should not."""
    by_marker = {
        passed / digest([s.fingerprint, PROTOCOL, s.software.python or sys.prefix, models_only]): s
        for s in specs
        if not s.work.auto_model  # `freeze` checks that, once it is downloaded
    }
    new = {marker: spec for marker, spec in by_marker.items() if not marker.exists()}
    if new:
        say(f"Checking {counted(len({spec.workload_name for spec in new.values()}), 'model')}.")
    check_models(list(new.values()), models_only=models_only, run_here=not models_only)
    for marker in new:
        passed.mkdir(parents=True, exist_ok=True)
        marker.touch()


def require_enough_samples(spec: Spec, manifest: Manifest) -> None:
    samples = manifest.facts.splits["train"].samples
    if (batch := spec.work.batch_size) > samples:
        scaled = (
            f" on {spec.target_name}"
            if spec.workload.scaling == "weak" and spec.target.ranks > 1
            else ""
        )
        raise InputError(
            f"workloads.{spec.workload_name}.batch_size: {batch}{scaled} is more than "
            f"the {samples} training samples of '{spec.work.dataset}'. Lower it."
        )


def with_prepared_data(spec: Spec) -> Spec:
    """Fetch and prepare what a run outside Snakemake needs, as the data rules would have."""
    if isinstance(spec.workload, Command):
        return spec
    source = Source.of(spec.workload, spec.dataset, spec.data_dir)
    source.require_fit(spec.workload_name)
    if name := spec.workload.auto_model:
        with about(f"workloads.{spec.workload_name}.model: "):
            download_model(name, spec.data_dir, with_weights=spec.workload.pretrained)
    require_enough_samples(spec, source.verified(say))
    with about(f"workloads.{spec.workload_name}.weights: "):
        download_weights(spec.workload, spec.data_dir)
    return spec.model_copy(update={"store": source.store})
