"""The interpreter and the environment variables of a run's processes."""

import json
import os
import shutil
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from string import Template

from timetrial.common.errors import InputError
from timetrial.common.files import PACKAGE
from timetrial.common.machine import this_machine
from timetrial.common.secrets import SHORTEST_SECRET, is_secret
from timetrial.launch.compile_cache import COMPILED
from timetrial.records.environment import COMPILER_CACHES
from timetrial.study.command import Command, held_words
from timetrial.study.recipe import Recipe
from timetrial.study.spec import Spec

THREAD_VARIABLES = (  # all those that Snakemake sets
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "GOTO_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)
USERS_THREADS = "TIMETRIAL_USERS_THREADS"
TORCHRUN_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE")
LENT = ("timetrial", "psutil", "pynvml")  # to another interpreter; they run on any Python 3


def environment(spec: Spec, scratch: Path) -> dict[str, str]:
    """The user's environment, with the target's threads and the recipe's variables."""
    variables = {k: v for k, v in users_environment().items() if k not in TORCHRUN_VARIABLES}
    variables.setdefault("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", "120")  # seconds to save a checkpoint
    if spec.target.nodes == 1:
        variables.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    # Snakemake and torchrun each set thread counts of their own, and the target's must win.
    threads = spec.software.threads or this_machine().threads_for(spec.target.needs)
    variables |= dict.fromkeys(THREAD_VARIABLES, str(threads))
    is_unset = not (spec.target.threads or spec.software.threads)
    if isinstance(spec.workload, Command) and spec.target.device != "cpu" and is_unset:
        variables |= _users_threads()
    # With the user's own cache, no run would show what compiling costs.
    variables |= dict.fromkeys(COMPILER_CACHES, str(scratch / COMPILED))
    return with_recipe(variables, spec.recipe, spec.software)


def secrets_of(spec: Spec, variables: Mapping[str, str]) -> list[str]:
    """The values that must not reach a run's log."""
    names = list(spec.software.secrets)
    typed: dict[str, str] = {}  # as a spec for `timetrial run` may have them
    if isinstance(spec.workload, Command):
        typed = held_words(spec.workload.words)[1]
        names += spec.workload.variables
        long = {name: value for name, value in variables.items() if len(value) >= SHORTEST_SECRET}
        names += [name for name, value in long.items() if is_secret(name, value)]
    return [*(variables[name] for name in names), *typed.values()]


def note_users_threads() -> None:
    """Keep the user's thread variables for Snakemake's jobs, in which Snakemake replaces them."""
    os.environ[USERS_THREADS] = json.dumps(_users_threads())


def _users_threads() -> dict[str, str]:
    if USERS_THREADS in os.environ:
        return json.loads(os.environ[USERS_THREADS])
    return {name: os.environ[name] for name in THREAD_VARIABLES if os.environ.get(name)}


def users_environment() -> dict[str, str]:
    """This process's environment, less the path to timetrial that Snakemake's jobs are given.

    Beside an installed timetrial lie this Python's libraries, which would hide another's.
    """
    entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    theirs = [each for each in entries if each and Path(each, PACKAGE.name).resolve() != PACKAGE]
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    if theirs:
        variables["PYTHONPATH"] = os.pathsep.join(theirs)
    return variables


def with_recipe(variables: Mapping[str, str], name: str, recipe: Recipe) -> dict[str, str]:
    """Add the recipe's variables, and put its interpreter's programs first on PATH."""
    changed = dict(variables)
    for variable, typed in recipe.env.items():
        known = dict(variables)
        is_only_passed_on = typed.strip("${}") == variable
        if not is_only_passed_on:
            known.setdefault(variable, "")  # as in a shell, `PATH: /mine:$PATH` needs no PATH
        if unset := [each for each in Template(typed).get_identifiers() if each not in known]:
            fix = "Set it where the run starts, or write $$ for a dollar sign."
            if unset[0].startswith("TIMETRIAL_"):
                fix = f"A secret is not passed to a pod. Give the pod ${variable}, and name that."
            raise InputError(f"recipes.{name}.env.{variable}: ${unset[0]} is not set. {fix}")
        value = Template(typed).safe_substitute(known)
        changed[variable] = str(Path.home() / value[2:]) if value.startswith("~/") else value
    if python := interpreter(name, recipe):
        changed = with_first(changed, "PATH", Path(python).parent)
    return changed


def interpreter(name: str, recipe: Recipe) -> str | None:
    """The path of the recipe's own Python, if it has one."""
    if not recipe.python:
        return None
    found = shutil.which(recipe.python) or shutil.which(Path(recipe.python, "bin", "python"))
    if not found:
        raise InputError(
            f"recipes.{name}.python: {recipe.python} is no program on this machine. Name an "
            "environment's bin/python; the path starts from the study file."
        )
    return str(Path(found).absolute())


def with_timetrial(variables: Mapping[str, str], recipe: Recipe, scratch: Path) -> dict[str, str]:
    """Make the process offline, and let it import this copy of timetrial.

    Another interpreter gets a folder of links, so that it keeps its own torch.
    """
    above = Path(__file__).absolute().parents[2]  # a link to the package is not followed
    if recipe.python:
        above = scratch / "lent"
        above.mkdir(exist_ok=True)
        for found in filter(None, map(find_spec, LENT)):
            package = found.submodule_search_locations  # None for a module of one file
            place = Path(package[0] if package else str(found.origin))
            with suppress(FileExistsError):
                (above / place.name).symlink_to(place.absolute())
    return with_first(variables, "PYTHONPATH", above) | {"HF_HUB_OFFLINE": "1"}


def own_environment() -> dict[str, str]:
    """The environment for a child process that runs timetrial on this interpreter."""
    return with_timetrial(os.environ, Recipe(), Path())


def with_first(variables: Mapping[str, str], name: str, folder: Path) -> dict[str, str]:
    """Put a folder at the front of a variable such as PATH."""
    rest = variables.get(name)
    return {**variables, name: f"{folder}{os.pathsep}{rest}" if rest else str(folder)}
