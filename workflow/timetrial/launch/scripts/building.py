"""Run a revision's `setup` once, and keep what it has made for all runs of that revision."""

import tempfile
from pathlib import Path
from typing import IO

from timetrial.common.files import digest, remove_folder
from timetrial.common.git import commit_of, git
from timetrial.common.locks import exclusively
from timetrial.common.machine import Machine
from timetrial.launch.channel import Channel, InterruptedRunError, Progress, remove_channel
from timetrial.launch.environment import secrets_of
from timetrial.launch.protection.methods import why_it_may_fail
from timetrial.launch.protection.workspace import DELETED, Workspace
from timetrial.launch.recording import CrashError
from timetrial.launch.scripts.output import Output
from timetrial.launch.scripts.program import script_program
from timetrial.launch.supervisor import supervise, watchdog
from timetrial.study.command import Command
from timetrial.study.spec import Spec


def built(spec: Spec, command: Command, machine: Machine, commit: str | None, log: IO[str]) -> Path:
    """The folder that holds the build. `commit` is None for the work tree."""
    source = commit or [
        commit_of(command.folder, "HEAD"),
        git(command.folder, "diff-index", "-p", "HEAD"),
    ]
    settings = [command.setup, str(command.folder.resolve()), spec.software.chosen()]
    build = spec.downloads.resolve() / f"built-{digest([source, settings, spec.target_name])}"
    with exclusively(build.with_suffix(".lock")):
        if not (build / DELETED).exists():  # which is written last
            remove_folder(build)
            build.mkdir()
            folder = Path(tempfile.mkdtemp(prefix="timetrial-")).resolve()
            try:
                with watchdog(folder):
                    _set_up(spec, command, machine, commit, Channel(folder), log).save_build(build)
            finally:
                remove_channel(folder)
    return build


def _set_up(
    spec: Spec,
    command: Command,
    machine: Machine,
    commit: str | None,
    channel: Channel,
    log: IO[str],
) -> Workspace:
    program = script_program(spec, command, machine, channel.folder)
    program = program._replace(words=["sh", "-c", str(command.setup)], cores=None)
    workspace = Workspace(spec, command, program, channel.folder, commit)
    output = Output(log, None, channel.folder, secrets_of(spec, program.variables))

    def poll() -> Progress:
        return Progress("starting", output=output.characters)

    with output.reading() as pipe:
        ending = supervise(workspace.confined_program(), channel, pipe, poll, spec.stall_minutes)
    if ending.signalled:
        raise InterruptedRunError("stopped")
    if ending.code:
        hint = command.is_protected and why_it_may_fail(output.tail, 1)
        reason = workspace.why_not_started() or ending
        raise CrashError(f"its setup failed: {reason}" + (f"\n  {hint}" if hint else ""))
    return workspace
