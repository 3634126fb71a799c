"""Checks that stop a study before its first run."""

import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from timetrial.common.errors import InputError, about
from timetrial.common.files import digest
from timetrial.common.machine import Machine
from timetrial.common.messages import counted, say
from timetrial.common.plain_json import to_json
from timetrial.data.fetch.models import weights_path
from timetrial.launch.channel import CHECKING
from timetrial.launch.environment import interpreter, users_environment, with_recipe, with_timetrial
from timetrial.launch.resolve import run_config
from timetrial.launch.scripts.checkout import git_state
from timetrial.launch.scripts.program import script_program
from timetrial.records.protocol import PROTOCOL
from timetrial.study.command import Command
from timetrial.study.recipe import Recipe
from timetrial.study.settings import Study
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


def check_revisions(study: Study, specs: Sequence[Spec]) -> None:
    for name, workload in {spec.workload_name: spec.workload for spec in specs}.items():
        if isinstance(workload, Command) and workload.revision:
            with about(f"workloads.{study.typed_name(name)}."):
                git_state(workload)


def check_models(specs: Iterable[Spec], passed: Path, *, on_cluster: bool) -> None:
    """Check the models that are due, with the software that will train them if that is here.

    A check takes seconds, so each one that passes leaves a file in the folder `passed`.
    """
    due = {}
    for spec in specs:
        python = spec.software.python or sys.prefix
        marker = passed / digest([spec.fingerprint, PROTOCOL, python, on_cluster, *_files(spec)])
        if _is_due(spec, marker):
            due[marker] = spec
    if not due:
        return
    say(f"Checking {counted(len({spec.workload_name for spec in due.values()}), 'model')}.")
    by_recipe = defaultdict(list)
    for spec in due.values():
        has_own_software = not on_cluster and (spec.software.python or spec.software.env)
        by_recipe[spec.recipe if has_own_software else ""].append(spec)
    for name, alike in by_recipe.items():
        _check_with(name, alike[0].software if name else Recipe(), alike, on_cluster)
    passed.mkdir(parents=True, exist_ok=True)
    for marker in due:
        marker.touch()


def is_checked_with_its_files(spec: Spec) -> bool:
    """Whether the model depends on weights, on the user's code, or on the size of the images."""
    workload = spec.workload
    if isinstance(workload, Command):
        return False
    if workload.modality.has_pixels and not workload.image_size:
        return True
    return bool(workload.weights or workload.has_model_file or workload.auto_model)


def _is_due(spec: Spec, marker: Path) -> bool:
    if isinstance(spec.workload, Command):
        return False
    if spec.workload.auto_model:
        return bool(spec.store)  # until then, it may not have been downloaded
    if spec.workload.has_model_file and spec.store:
        return True  # a file that it imports may have changed
    return not marker.exists()


def _files(spec: Spec) -> list[object]:
    """What tells one state of the data and the weights from another, if the check uses them."""
    if not (spec.store and is_checked_with_its_files(spec)):
        return []
    name = spec.work.weights
    file = weights_path(name, spec.data_dir).stat() if name else None
    return [str(spec.store), file and (file.st_size, file.st_mtime_ns)]


def _check_with(name: str, recipe: Recipe, specs: Sequence[Spec], on_cluster: bool) -> None:
    """Run measure/preflight.py, in a process of its own so that Snakemake never loads torch."""
    words = [interpreter(name, recipe) or sys.executable, "-m", "timetrial.measure.preflight"]
    if on_cluster:
        words.append("--models-only")
    variables = with_recipe(users_environment(), name, recipe) | {"PYTHONUTF8": "1"}
    problem = ""
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        configs = Path(scratch, "configs")
        configs.write_text("\n".join(to_json(run_config(spec)) for spec in specs), encoding="utf-8")
        log = Path(scratch, "log")
        with (
            configs.open() as stdin,
            log.open("w") as stderr,
            subprocess.Popen(
                words,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env=with_timetrial(variables, recipe, Path(scratch)),
                encoding="utf-8",
            ) as process,
        ):
            for line in process.stdout or ():
                if not line.startswith(CHECKING):
                    problem += line
                elif time.monotonic() - start > QUIET_SECONDS:
                    say(f"  {line.strip()}")
        errors = log.read_text(encoding="utf-8", errors="replace").strip().splitlines()
    prefix = f"recipes.{name}: " if name else ""
    if process.returncode:
        cause = errors[-1] if errors else "it was killed"
        fix = FOR_ANOTHER_PYTHON if recipe.python else "`make setup` reinstalls torch."
        raise InputError(f"{prefix}the models could not be checked ({cause}). {fix}")
    if problem:
        raise InputError(prefix + problem.strip())
