"""`timetrial time`: write a study file for one command on this machine, and run that study."""

import io
import sys
import tempfile
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from timetrial.commands.typed_command import (
    INTERRUPTED,
    STOPPED,
    as_line,
    script_name,
    steps_for,
    take_stop_signals_as_ctrl_c,
    this_target,
    try_command,
    with_steps,
)
from timetrial.common.files import write_atomically
from timetrial.common.machine import this_machine, why_not
from timetrial.common.messages import say
from timetrial.running import console
from timetrial.running.study import run_study
from timetrial.study.command import Command
from timetrial.study.fields import validated
from timetrial.study.held_secrets import held_command
from timetrial.study.loading import load_study, parsed_overrides
from timetrial.study.settings import Study

HEADER = """\
# A timetrial study. Edit it, and run the same `timetrial time` line to measure what is missing.
# On another machine, that line adds the machine as a target.
"""


def time_command(
    words: list[str],
    keys: dict[str, Any],
    hardware: dict[str, Any],
    repeats: str | None,
    settings: Sequence[str] = (),
    explain: bool = False,
) -> None:
    """`keys` are the workload's, and `hardware` the target's, as far as options have set them."""
    take_stop_signals_as_ctrl_c()
    try:
        file = _write_study(words, keys, hardware, repeats, settings, explain)
        work, crashes = run_study(
            load_study([file], parsed_overrides(settings)), [file], list(settings)
        )
    except STOPPED:
        say(console.INTERRUPTED)
        sys.exit(INTERRUPTED)
    if not work.runs:
        say("No new runs were needed.")
    say(console.last_words(work))
    if crashes:
        sys.exit(console.crash_message(work, crashes))


def _write_study(
    words: list[str],
    keys: dict[str, Any],
    hardware: dict[str, Any],
    repeats: str | None,
    settings: Sequence[str],
    explain: bool,
) -> Path:
    """Write the command's study file, or add to it. A trial chooses the steps of a new one."""
    typed = validated(Command, {"command": as_line(words), **keys})
    command = held_command(typed)
    name, file = _study_for(command)
    yaml = YAML()  # it keeps the user's comments and layout
    yaml.width = 1000
    study = yaml.load(file if file.exists() else f"{HEADER}name: '{name}'\nworkloads: {{}}\n")
    target_name, target = this_target(words, this_machine(), **hardware)
    if not file.exists():
        study["workloads"] = {name: {"command": command.command}}
        study["targets"] = {}
    elif not hardware and _is_served(file):
        target_name = ""
    workload = study["workloads"][name]
    if "progress" in keys or not command.is_protected:
        workload.pop("thin_to", None)  # these time the start of an epoch
    if "thin_to" in workload and "steps" in keys:
        before = load_study([file]).workloads[name]
        assert isinstance(before, Command)
        workload["thin_to"] = with_steps(before, keys["steps"]).thin_to
    workload.update(keys)
    if target_name and isinstance(study.get("targets"), dict):
        study["targets"].setdefault(target_name, target.hardware_settings(exclude_defaults=True))
    if repeats is not None:
        study["repeats"] = int(repeats) if repeats.isdigit() else repeats
    if explain:
        study["explain"] = True
    results = _validated(yaml, study, settings).results
    if not file.exists() and not command.steps:
        log = Path("logs", name, "trial.log")
        trial = try_command(name, command, target_name, target, results, log)
        workload.update(steps_for(trial, command))
    text = io.StringIO()
    yaml.dump(study, text)
    write_atomically(file, text.getvalue())
    about_secrets = "" if command == typed else " It does not hold the command's secrets."
    say(f"The study file is {file}.{about_secrets}")
    return file


def _validated(yaml: YAML, study: Any, settings: Sequence[str]) -> Study:
    """Read a copy of the study, so that a wrong option cannot spoil the file."""
    with tempfile.NamedTemporaryFile(prefix="timetrial-", suffix=".yaml", dir=Path()) as copy:
        yaml.dump(study, Path(copy.name))
        return load_study([Path(copy.name)], parsed_overrides(settings))


def _study_for(command: Command) -> tuple[str, Path]:
    """A name from the script's. It is numbered if another command's study has that name."""
    stem = script_name(command)
    for name in (f"{stem}-{number}" if number > 1 else stem for number in count(1)):
        file = Path(f"timetrial-{name}.yaml")
        if not file.exists():
            return name, file
        theirs = load_study([file]).workloads.get(name)
        if isinstance(theirs, Command) and held_command(theirs).words == command.words:
            return name, file
    raise AssertionError


def _is_served(file: Path) -> bool:
    targets = (load_study([file]).targets or {}).values()
    return any(not why_not(target.needs, this_machine()) for target in targets)
