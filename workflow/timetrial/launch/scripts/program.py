"""The arguments, environment and cores with which the user's command starts."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

from timetrial.common.errors import InputError, about
from timetrial.common.files import PACKAGE, shown
from timetrial.common.machine import Machine, this_machine
from timetrial.common.secrets import HOLDER
from timetrial.launch.channel import PROFILED_STEPS
from timetrial.launch.command import Program, free_port, on_each_node
from timetrial.launch.environment import environment, interpreter, with_first
from timetrial.launch.protection.methods import method_for, require_a_child
from timetrial.launch.protection.workspace import Workspace
from timetrial.launch.scripts.provenance import LARGEST_SETTINGS_FILE, SETTINGS_FILES
from timetrial.records.environment import SPEED_VARIABLES
from timetrial.study.command import HELD_SECRET, PLACEHOLDERS, Command
from timetrial.study.spec import Spec

HOOK = PACKAGE / "measure" / "hook"
PYTHON = r"python[\d.]*"
CHOOSE_THEIR_PYTHON = ("uv", "conda", "mamba", "micromamba", "poetry", "pixi", "pdm", "pipenv")
MOST_WORKERS = 16
SAMPLED_STEPS = 300
TRIAL_SECONDS = 3
TRIAL_BATCHES = 3000  # enough for its warm-up, however many make a step
SECONDS_TO_LEAVE = 10  # after the hook has stopped it, a script may still close its files
SECONDS_TO_SAVE = 600  # if they are the user's own
SECONDS_TO_REPORT = 1  # a program with `progress` goes on, while the hook reports its libraries


def script_program(spec: Spec, command: Command, machine: Machine, channel: Path) -> Program:
    """The command on one node, as the user would start it. This also checks that it can start."""
    target = spec.target
    folder = command.folder
    threads = machine.threads_for(spec.target.needs)
    filled = target.device, target.processes, threads, channel / "scratch"
    values = dict(zip(PLACEHOLDERS, map(str, filled), strict=True))
    variables = with_first(environment(spec, channel), "PYTHONPATH", channel / "hook")
    variables |= {"PYTHONUNBUFFERED": "1", "PWD": str(folder.absolute())}
    variables |= {"PET_NPROC_PER_NODE": str(target.processes), "PET_MASTER_PORT": str(free_port())}
    variables |= _only_the_targets_gpus(spec, machine, variables)
    with about(f"workloads.{spec.workload_name}."):
        values |= _from_environment(command, variables)
        words = [_filled_in(word, values) for word in command.words]
        if python := interpreter(spec.recipe, spec.software):
            _require_no_launcher(words, spec.recipe)
            words = [*_on_interpreter(words[0], python, spec.recipe), *words[1:]]
        if spec.software.changes and command.progress:
            raise InputError(
                f"progress: recipe '{spec.recipe}' has 'changes', which need a script that calls a "
                "torch optimiser. Remove one of the two."
            )
        if steps_to_time(spec, command) or spec.trial:
            _require_stoppable(words)
        if not command.needs_checkout:  # a revision's files are not there before its run
            _require_files(words, folder, variables)
        if command.is_protected:
            require_a_child(words[0])
    if command.is_protected:
        method_for(folder.resolve() if folder.is_dir() else Path.cwd())
    if target.nodes > 1 and "SLURM_JOB_ID" not in os.environ:
        raise InputError(f"targets.{spec.target_name}.nodes: a command needs Slurm for that.")
    to_leave = _seconds_to_leave(spec, command)
    after_signal = 0 if command.is_protected else SECONDS_TO_LEAVE
    return Program(words, variables, folder, _cores(spec, machine), to_leave, after_signal)


def program_in(workspace: Workspace, spec: Spec, command: Command) -> Program:
    """What to start: the command in its workspace, on each of the target's nodes."""
    program = workspace.confined_program()
    if command.needs_checkout:
        words = workspace.program.words
        _require_files(words, workspace.folder, program.variables, command.revision, workspace)
    if spec.target.nodes > 1:
        return program._replace(words=[*on_each_node(spec.target), *program.words])
    return program


def install_hook(
    spec: Spec,
    command: Command,
    channel: Path,
    mirrored: tuple[Path, Path] | None = None,
    may_thin: bool = True,
) -> None:
    """`mirrored` is the project's folder and its mirror, if the command runs in one."""
    (channel / "scratch").mkdir()
    (channel / "steps").write_bytes(bytes(8))
    package = channel / "hook" / "timetrial_hook"
    shutil.copytree(HOOK, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "sitecustomize.py").rename(package.with_name("sitecustomize.py"))
    chooses_steps = spec.trial and not command.steps and command.is_protected
    thin_to = TRIAL_BATCHES if chooses_steps else command.thin_to
    settings = {
        "has_progress": bool(command.progress),
        "warmup_steps": command.warmup_steps,
        "steps": steps_to_time(spec, command),
        "seconds": TRIAL_SECONDS if spec.trial else None,
        "thin_to": thin_to if may_thin else None,
        "seed": spec.repeat,
        "suffixes": SETTINGS_FILES,
        "largest_file": LARGEST_SETTINGS_FILE,
        "profiled_steps": PROFILED_STEPS if spec.purpose.explain else 0,
        "measures_kernels": command.is_protected and spec.purpose.is_timed and not spec.trial,
        "changes": spec.software.changes,
        "workers": _workers_for(spec),
        "has_gpu": spec.target.device == "cuda",
        "reports": reports_needed(spec),
        "variables": SPEED_VARIABLES,
        "mirrored": mirrored and list(map(str, mirrored)),
    }
    (channel / "hook.json").write_text(json.dumps(settings))


def _workers_for(spec: Spec) -> int:
    """One for each core of a process. Beside a GPU, one core is left to start its kernels."""
    cores = this_machine().threads_for(spec.target.needs)
    return max(1, min(MOST_WORKERS, cores if spec.target.device == "cpu" else cores - 1))


def steps_to_time(spec: Spec, command: Command) -> int | None:
    if spec.purpose.explain:  # after the profiled steps, its stack is sampled
        return PROFILED_STEPS + 1 + (command.steps or SAMPLED_STEPS)
    if not command.steps:
        return None
    share = spec.purpose.forecast or 1
    return max(1, round(command.steps * share))


def reports_needed(spec: Spec) -> int:
    """A trial ends by the clock, so its ranks may not all end at the same step."""
    return 1 if spec.trial else spec.target.ranks


def _seconds_to_leave(spec: Spec, command: Command) -> float:
    if command.progress:
        return SECONDS_TO_REPORT
    if not command.is_protected:
        return SECONDS_TO_SAVE
    return SECONDS_TO_REPORT if spec.trial else SECONDS_TO_LEAVE


def _filled_in(word: str, values: dict[str, str]) -> str:
    word = re.sub(HELD_SECRET, lambda found: values[f"env:{found[1]}"], word)  # as it was typed
    return re.sub(r"\{([\w:]+)\}", lambda found: values.get(found[1], found[0]), _with_home(word))


def _from_environment(command: Command, variables: dict[str, str]) -> dict[str, str]:
    for name in command.variables:
        if name not in variables and name.startswith(HOLDER):
            raise InputError(
                f"command: {{env:{name}}} stands for a secret, which is not stored. Write "
                "{env:NAME} in its place, and set $NAME where the run starts."
            )
        if name not in variables:
            raise InputError(f"command: {{env:{name}}} needs ${name}. Set it where the run starts.")
    return {f"env:{name}": variables[name] for name in command.variables}


def _require_no_launcher(words: list[str], recipe: str) -> None:
    name = Path(words[0]).name
    if name in CHOOSE_THEIR_PYTHON and "run" in words[1:]:
        raise InputError(
            f"command: `{name} run` chooses its own interpreter, so recipes.{recipe}.python would "
            "do nothing. Start it with plain `python`."
        )


def _require_stoppable(words: list[str]) -> None:
    """A container's first process ignores SIGTERM, and would train on beside the next run."""
    name = Path(words[0]).name
    has_init = any(word in ("--init", "--init=true") for word in words)
    if name in ("docker", "podman") and "run" in words[1:3] and not has_init:
        raise InputError(f"command: the container could not be stopped. Write `{name} run --init`.")


def _with_home(word: str) -> str:
    return re.sub(r"^(--?[\w.-]+=)?~(?=/)", lambda found: f"{found[1] or ''}{Path.home()}", word)


def _on_interpreter(program: str, python: str, recipe: str) -> list[str]:
    if re.fullmatch(PYTHON, program):
        return [python]
    if program == "torchrun":
        return [python, "-m", "torch.distributed.run"]
    name = Path(program).name
    if re.fullmatch(f"{PYTHON}|torchrun", name):
        raise InputError(
            f"command: it names its own interpreter, so recipes.{recipe}.python would do nothing. "
            f"Start it with plain `{name}`."
        )
    return [program]


def _require_files(
    words: list[str],
    folder: Path,
    variables: dict[str, str],
    revision: str | None = None,
    workspace: Workspace | None = None,
) -> None:
    def file(name: str) -> Path:
        path = (folder / name).absolute()
        return workspace.source_of(path) if workspace else path

    if not file(".").is_dir():
        raise InputError(f"folder: {shown(folder)} is no folder. It starts from the study file.")
    program = words[0]
    where = f"It runs in {folder.absolute()}; 'folder' sets another."
    if revision:
        where = f"It runs at revision '{revision}'."
    if "/" not in program and not shutil.which(program, path=variables.get("PATH")):
        fix = "Activate its environment, or set a recipe's 'python'."
        if file(program).is_file():
            fix = f"Write `python {program}` or `./{program}`."
        raise InputError(f"command: there is no program '{program}' on PATH. {fix}")
    if "/" in program and not shutil.which(file(program)):
        problem = "is not executable" if file(program).is_file() else "does not exist"
        raise InputError(f"command: {program} {problem}. {where}")
    script = words[1] if len(words) > 1 and re.fullmatch(PYTHON, Path(program).name) else ""
    if script.endswith(".py") and not file(script).is_file():
        raise InputError(f"command: {script} does not exist. {where}")


def _only_the_targets_gpus(
    spec: Spec, machine: Machine, variables: dict[str, str]
) -> dict[str, str]:
    """Hide the other GPUs, since many scripts take all that they can see."""
    if len(machine.gpus) <= (wanted := spec.target.gpus):
        return {}
    name = "CUDA_VISIBLE_DEVICES"
    if machine.gpu_device == "xpu":
        name = "ZE_AFFINITY_MASK"
    elif "HIP_VISIBLE_DEVICES" in variables:  # which ROCm prefers
        name = "HIP_VISIBLE_DEVICES"
    if given := variables.get(name):
        return {name: ",".join(given.split(",")[:wanted])}
    first = ",".join(map(str, range(wanted)))
    return {name: first, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}  # as NVML counts


def _cores(spec: Spec, machine: Machine) -> list[int] | None:
    """Keep a CPU target to its cores, since JAX and loader workers ignore OMP_NUM_THREADS."""
    if sys.platform != "linux" or spec.target.device != "cpu":
        return None
    wanted = machine.threads_for(spec.target.needs) * spec.target.processes
    allowed = sorted(os.sched_getaffinity(0))
    # Under a quota the allowed cores are shared, and every job would pick the same first ones.
    return allowed[:wanted] if wanted < len(allowed) == machine.cores else None
