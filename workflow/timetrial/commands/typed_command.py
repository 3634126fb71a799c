"""What `time` and `compare` make of a typed command: its name, its target and its steps."""

import math
import re
import signal
import tempfile
from pathlib import Path
from typing import Any

from timetrial.common.errors import InputError
from timetrial.common.machine import Machine
from timetrial.launch.channel import InterruptedRunError
from timetrial.launch.recording import CrashError
from timetrial.planning.targets import short_name
from timetrial.records.format import Record
from timetrial.records.store import read_record
from timetrial.running.run import run_one
from timetrial.study.command import Command, joined
from timetrial.study.fields import validated
from timetrial.study.settings import Target
from timetrial.study.spec import Spec, downloads_folder

SECONDS_TO_TIME = 10
FEWEST_STEPS = 10
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
STOPPED = (KeyboardInterrupt, InterruptedRunError)
INTERRUPTED = 130  # the status with which shells report Ctrl-C


def as_line(words: list[str]) -> str:
    """The command as it was typed: with `~` for the home folder, and placeholders unquoted."""
    if len(words) == 1 and not Path(words[0]).exists():  # the whole line was in quotes
        return words[0]
    home = re.escape(str(Path.home()))
    typed = (re.sub(rf"^(--?[\w.-]+=)?{home}(?=/)", r"\1~", word) for word in words)
    return joined(list(typed))


def script_name(command: Command) -> str:
    words = command.words
    scripts = (word for word in words if re.fullmatch(r"[^-=][^=]*\.(py|sh)", word))
    module = words[words.index("-m") + 1 :] if "-m" in words else []
    stem = next((Path(script).stem for script in scripts), Path([*module, *words][0]).name)
    return re.sub(r"[^A-Za-z0-9._+-]+", "-", stem).strip("._+-")[:60] or "command"


def this_target(
    words: list[str], machine: Machine, device: str | None = None, processes: int | None = None
) -> tuple[str, Target]:
    """This machine's GPU or else its cores, under a name that no other kind of machine gets."""
    typed = re.search(r"--nproc[-_]per[-_]node[= ](\d+)", " ".join(words))
    processes = processes or (int(typed[1]) if typed else 1)
    device = device or _usual_device(machine)
    product = machine.gpus[0] if device == machine.gpu_device and machine.gpus else machine.cpu
    keys: dict[str, Any] = {"device": device, "processes": processes, "expect": product}
    name = short_name(product)
    if device == "mps":
        name += "-gpu"
    if device == "cpu":
        threads = max(1, machine.cores // processes)
        keys["threads"] = threads
        name += f"-{threads}core{'s' if threads > 1 else ''}"
    if processes > 1:
        name += f"-x{processes}"
    return name, validated(Target, keys)


def _usual_device(machine: Machine) -> str:
    if machine.gpus:
        return machine.gpu_device
    return "mps" if machine.has_mps else "cpu"


def try_command(
    name: str,
    command: Command,
    target_name: str,
    target: Target,
    results: Path,
    log: Path,
    needs_steps: bool = False,
) -> Record:
    """Run the command for a few seconds, to see that it works and how long a step takes.

    Its record is not kept, but the study in `results` gets what it downloads.
    """
    with tempfile.TemporaryDirectory() as folder:
        names = {"workload_name": name, "target_name": target_name}
        spec = {**names, "workload": command, "target": target, "runs_dir": Path(folder, "runs")}
        spec["downloads_dir"] = downloads_folder(results / "runs")
        try:
            path = run_one(
                validated(Spec, spec | {"trial": True}), f"Trying {name} on {target_name}", log
            )
        except CrashError as error:
            raise InputError(f"{error}\n  Its output is in {log}.") from None
        assert path
        trial = read_record(path)
    if trial.status == "oom":
        raise InputError(f"it ran out of memory. Its output is in {log}.")
    if trial.script and trial.is_timed_whole and needs_steps:
        why = str(trial.script.why_whole).partition(". ")[0]
        raise InputError(
            f"`tune` changes the steps of a torch optimiser, and saw none, because {why}. Any "
            "other program can be timed with `timetrial time --progress`."
        )
    if trial.script and trial.is_timed_whole and trial.script.was_stopped:
        raise InputError(
            f"no step was seen, because {trial.script.why_whole}, with --progress. To time it as "
            "a whole, write a study file without 'steps'."
        )
    return trial


def steps_for(trial: Record, command: Command, length: float = SECONDS_TO_TIME) -> dict[str, int]:
    """The keys for a round number of steps that take about `length` seconds, spread over an epoch.

    There are none for a script that ended by itself, unless its epochs could be seen.
    """
    script = trial.script
    if not (script and trial.clocks.train):
        return {}
    epoch = script.epoch
    may_thin = epoch and epoch.is_thinned
    if not (script.was_stopped or may_thin):
        return {}
    seconds = trial.clocks.train - trial.phases[0].get("epoch_end", 0)
    wanted = max(FEWEST_STEPS, length * (trial.effective.steps or 1) / seconds)
    steps = int(round(wanted, -math.floor(math.log10(wanted))))
    if not (may_thin and epoch and epoch.batches):
        return {"steps": steps}
    batches_per_step = epoch.batches / epoch.steps
    if batches_per_step > 1:
        batches_per_step = round(batches_per_step)
    batches = math.ceil((command.warmup_steps + steps) * batches_per_step)
    return {"steps": steps, "thin_to": max(FEWEST_STEPS, batches)}


def with_steps(command: Command, steps: int) -> Command:
    """A thinned epoch keeps as many batches for each step as it had."""
    keys = {"steps": steps}
    if command.thin_to and command.steps:
        growth = (command.warmup_steps + steps) / (command.warmup_steps + command.steps)
        keys["thin_to"] = max(FEWEST_STEPS, math.ceil(command.thin_to * growth))
    return command.model_copy(update=keys)


def take_stop_signals_as_ctrl_c() -> None:
    """Also where a script's shell has told its background job to ignore Ctrl-C."""
    for number in STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGINT:  # as by nohup
            signal.signal(number, signal.default_int_handler)
