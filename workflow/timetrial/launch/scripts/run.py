"""One run of the user's command: start it, follow its steps, and send its measurement."""

import json
import struct
import time
from collections.abc import Callable
from copy import deepcopy
from typing import IO, Any

from timetrial.common.errors import InputError, about, says_out_of_memory
from timetrial.common.machine import this_machine, why_not
from timetrial.common.messages import counted
from timetrial.common.secrets import without_secrets
from timetrial.launch.channel import Channel, InterruptedRunError, Progress
from timetrial.launch.environment import secrets_of
from timetrial.launch.protection.methods import why_it_may_fail
from timetrial.launch.protection.outputs import settle_outputs
from timetrial.launch.protection.workspace import Workspace
from timetrial.launch.recording import CrashError
from timetrial.launch.scripts import measurement
from timetrial.launch.scripts.building import built
from timetrial.launch.scripts.callers import callers_of
from timetrial.launch.scripts.checkout import git_state
from timetrial.launch.scripts.meters import Meters
from timetrial.launch.scripts.output import LONGEST_LINE, Output
from timetrial.launch.scripts.program import (
    TRIAL_SECONDS,
    install_hook,
    program_in,
    reports_needed,
    script_program,
    steps_to_time,
)
from timetrial.launch.scripts.progress import ProgressClock
from timetrial.launch.scripts.provenance import OwnFiles
from timetrial.launch.scripts.samples import add_samples
from timetrial.launch.scripts.timing import Timing
from timetrial.launch.supervisor import Ending, supervise
from timetrial.records.environment import speed_variables
from timetrial.records.parts import Effective, Measurement, Quality, Script, Usage
from timetrial.study.command import Command
from timetrial.study.spec import Spec

LONGEST_REASON = 300
SECONDS_BEFORE_HINT = 30
SECONDS_OF_A_TRIAL_WITHOUT_STEPS = 120


class KeptFileError(CrashError):
    """A run has changed a file that an earlier one had prepared, so their work may differ."""


class ScriptRun:
    def __init__(
        self,
        spec: Spec,
        command: Command,
        channel: Channel,
        log: IO[str],
        on_progress: Callable[[Progress], None],
        why_not_thinned: str | None = None,
    ) -> None:
        self.why_not_thinned = why_not_thinned
        self.spec = spec
        self.command = command
        self.channel = channel
        self.show = on_progress
        self.machine = this_machine()
        self.steps = steps_to_time(spec, command)
        if reason := why_not(spec.target.needs, self.machine):
            raise InputError(
                f"targets.{spec.target_name}: {reason}. Run it on that hardware, or change the "
                "target."
            )
        program = script_program(spec, command, self.machine, channel.folder)
        with about(f"workloads.{spec.workload_name}."):
            self.git = git_state(command)
            commit = self.git.commit if self.git and command.needs_checkout else None
            build = built(spec, command, self.machine, commit, log) if command.setup else None
            self.workspace = Workspace(spec, command, program, channel.folder, commit, build)
            if self.git and self.workspace.checkout and not command.setup:
                self.git.unbuilt = self.workspace.checkout.unbuilt or None
            self.program = program_in(self.workspace, spec, command)
        seconds = TRIAL_SECONDS if spec.trial else None
        self.clock = ProgressClock(
            command.progress or "", command.warmup_steps, self.steps, seconds
        )
        on_lines = self.clock.read if command.progress else None
        self.output = Output(log, on_lines, channel.folder, secrets_of(spec, program.variables))
        self.files = OwnFiles(command, self.workspace)
        self.meters = Meters(spec.target, self.machine)
        self.first_step: dict[str, Any] | None = None
        self.usage: Usage | None = None  # as it was when the timed steps ended
        self._started = 0.0
        self.was_signalled = False  # after its timed steps, or else `run` raises an error

    @property
    def is_finishing(self) -> bool:
        """Whether the timed steps are over, and the command is leaving."""
        return self.usage is not None

    @property
    def was_thinned(self) -> bool:
        return (self.channel.folder / "thinned").exists()

    @property
    def launched(self) -> float:
        """When the command started, after its protection. Several nodes have several clocks."""
        return (self.spec.target.nodes == 1 and self.workspace.began()) or self._started

    def run(self) -> None:
        """Send the measurement through the channel, or raise why there is none."""
        install_hook(
            self.spec,
            self.command,
            self.channel.folder,
            self.workspace.mirrored_project,
            may_thin=not self.why_not_thinned,
        )
        ending = self._supervise()
        has_finished = self.is_finishing or self._has_all_steps()
        self.was_signalled = bool(ending.signalled)
        if ending.signalled and not (has_finished and self._has_ended_before(ending.signalled)):
            raise InterruptedRunError("stopped")  # many scripts answer Ctrl-C with code 0
        self._require_the_target()
        if has_finished:
            result = self._measurement(time.time())
        elif ending.code or ending.stalled:
            self._raise_unless_out_of_memory(ending)
            result = self._facts([])
            result.status = "oom"
            result.script = Script("progress" if self.command.progress else "optimizer")
            result.script.writes = self.workspace.writes
        else:
            result = self._measurement(ending.time)
        if result.status == "diverged" and self.was_thinned:  # its schedule may have been shortened
            raise CrashError("it diverged")
        self.channel.send_measurement(result)
        is_worth_settling = self.command.is_protected and not self.was_signalled
        if result.script and result.status != "oom" and is_worth_settling:
            written = self.workspace.written()
            if self.workspace.downloads.has_restored and self.workspace.downloads.were_changed(
                written
            ):
                raise KeptFileError("it changed a file that an earlier run had prepared")
            redactor = self.output.redactor
            outputs = settle_outputs(self.workspace, written, self._first_update(), redactor)
            result.script.discarded, result.script.kept = outputs
            self.channel.send_measurement(result)

    def _supervise(self) -> Ending:
        with self.output.reading() as output:
            self._started = time.time()
            try:
                ending = supervise(
                    self.program, self.channel, output, self._poll, self.spec.stall_minutes
                )
                reason = self.workspace.why_not_started()
            except OSError as error:
                reason = error.strerror or str(error)
        if reason:
            raise CrashError(f"{self.command.words[0]} could not be started ({reason})")
        return ending

    def _has_ended_before(self, moment: float) -> bool:
        """Whether the timed steps had, so that nothing at that moment can have changed them."""
        timings = self._timings(self._reports("steps"))
        return bool(timings) and all(timing.end <= moment for timing in timings)

    def _first_update(self) -> float | None:
        """When training began, in Unix time. None if no step was seen."""
        files = self.channel.folder.glob("first-step-*.json")
        return min((file.stat().st_ctime for file in files), default=self.clock.first_update)

    def _poll(self) -> Progress:
        if self.is_finishing:
            return Progress("finishing")
        self._require_the_target()
        done = self._steps_done()
        running = time.time() - self._started
        if self._has_all_steps() or (not done and self._is_tried_enough(running)):
            self.usage = self.meters.usage()
            (self.channel.folder / "finishing").touch()
            if done:  # for the watchdog, in case we are killed while the command leaves
                self.channel.send_measurement(self._measurement(time.time()))
            return Progress("finishing")
        timed = done - self.command.warmup_steps
        if not done:
            state = "starting"
        elif timed < 0:
            state = "warming up"
        else:
            state = "training"
        self.meters.look(state)
        if state == "training":
            self.show(Progress(state, timed, max(timed, self.steps) if self.steps else 0))
        elif not done and running > SECONDS_BEFORE_HINT:
            self.show(Progress("running, with no step seen yet"))
        else:
            self.show(Progress(state))
        # The supervisor only compares this with the last one, to see whether the run has stalled.
        return Progress(state, done, output=0 if self.steps else self.output.characters)

    def _is_tried_enough(self, seconds: float) -> bool:
        return self.spec.trial and not self.steps and seconds > SECONDS_OF_A_TRIAL_WITHOUT_STEPS

    def _steps_done(self) -> int:
        by_hook: int = struct.unpack("q", (self.channel.folder / "steps").read_bytes())[0]
        return by_hook or self.clock.done

    def _has_all_steps(self) -> bool:
        if not self.steps and not self.spec.trial:
            return False
        stopped = sum(report["was_stopped"] for report in self._reports("steps"))
        return self.clock.is_finished or stopped >= reports_needed(self.spec)

    def _reports(self, kind: str) -> list[dict[str, Any]]:
        paths = sorted(self.channel.folder.glob(f"{kind}-*.json"))
        return [json.loads(path.read_bytes()) for path in paths]

    def _require_the_target(self) -> None:
        """End the run at its first step, if that is not on the target's device and processes."""
        if self.first_step or not (first := next(iter(self._reports("first-step")), None)):
            return
        self.first_step = first
        name = self.spec.target_name
        target = self.spec.target
        if first["device"] != target.device:
            raise self._on_another_device(first["device"])
        if first["ranks"] != target.ranks:
            found = "1 process" if first["ranks"] == 1 else f"{first['ranks']} processes"
            raise CrashError(
                f"it trained in {found}, but target '{name}' has {target.ranks}. Start it as "
                "`torchrun --nproc-per-node {processes} ...`, or change the target's 'processes'."
            )

    def _on_another_device(self, found: str) -> CrashError:
        return CrashError(
            f"it trained on '{found}', but target '{self.spec.target_name}' has device "
            f"'{self.spec.target.device}'. Pass {{device}} to the script, and check that its own "
            "Python can use that device."
        )

    def _measurement(self, ended: float) -> Measurement:
        command = self.command
        reports = sorted(self._reports("steps"), key=lambda r: r["rank"])
        result = self._facts(reports)
        timings = self._timings(reports)
        result.status = "ok"
        if timings:
            measurement.add_steps(result, command, timings, self.launched)
            add_samples(result, command, timings, reports)
            measurement.add_device_busy(result, timings, self._reports("kernels"), self.meters.load)
        elif self.steps and self.spec.purpose.is_timed:
            whole = "Or leave out 'steps', to time it as a whole."
            reason = f"no step was timed, because {self._why_no_step(reports)}. {whole}"
            raise CrashError(reason + self._about_its_writes())
        else:
            why = self._why_no_step(reports)
            result.script = Script("whole", was_stopped=self.is_finishing, why_whole=why)
        assert result.script
        result.script.writes = self.workspace.writes
        result.script.callers = callers_of(self._reports("stacks")) or None
        result.script.why_not_thinned = self.why_not_thinned
        if timings and reports:
            measurement.add_training(result, reports)
        if not (timings and (timings[0].was_stopped or self.was_thinned)):
            result.clocks.total = round(ended - self.launched, 6)
        if result.effective.device is None:
            result.effective.device = self._device_by_its_memory(result)
        return result

    def _timings(self, reports: list[dict[str, Any]]) -> list[Timing]:
        if by_progress := self.clock.settled():
            return [by_progress]
        if not reports_needed(self.spec) <= len(reports) <= self.spec.target.ranks:
            return []
        timings: list[Timing] = []
        for report in reports[:1] if self.spec.trial else reports:  # its ranks stop at any step
            timing = Timing.from_hook(report, self.command.warmup_steps, *timings[:1])
            if timing is None:
                return []
            timings.append(timing)
        return timings

    def _why_no_step(self, reports: list[dict[str, Any]]) -> str:
        if len(reports) > self.spec.target.ranks:
            return f"{counted(len(reports), 'separate program')} took steps. Time each on its own"
        seen = self._steps_done(), self.clock.has_matched
        return measurement.why_no_step(self._reports("process"), self.command, *seen)

    def _facts(self, reports: list[dict[str, Any]]) -> Measurement:
        """All that does not depend on the steps."""
        target = self.spec.target
        result = Measurement(deepcopy(self.meters.hardware), Quality(metric=""), git=self.git)
        result.usage = deepcopy(self.usage) or self.meters.usage()
        given = self.program.variables["OMP_NUM_THREADS"]
        threads = int(given) if given.isdigit() else self.machine.threads_for(target.needs)
        result.effective = Effective(
            target.device if self.first_step else None, target.ranks, threads
        )
        result.environment = speed_variables(self.program.variables)
        processes = [report["process"] for report in reports] + self._reports("process")
        if processes:
            main = processes[0] if reports else max(processes, key=lambda p: len(p["packages"]))
            measurement.add_processes(result, main, processes)
        result.imports = self.files.hashes(processes)
        return result

    def _device_by_its_memory(self, result: Measurement) -> str | None:
        """The device of a program that has no optimiser to show it. None if that is unknown."""
        device = self.spec.target.device
        if device == "cpu" or result.usage.peak_device_bytes or self.meters.used_gpu:
            return device
        if self.meters.used_gpu is False:
            raise self._on_another_device("cpu")
        return None

    def _without_secrets(self, line: str) -> str:
        """A program's last words may repeat its arguments, and they go into the report."""
        return without_secrets(line[:LONGEST_LINE])[:LONGEST_REASON]

    def _about_its_writes(self) -> str:
        """A further line for a crash's message, if the protection may have caused the crash."""
        reason = self.command.is_protected and why_it_may_fail(
            self.output.tail, self.spec.target.nodes
        )
        return f"\n  {reason}" if reason else ""

    def _raise_unless_out_of_memory(self, ending: Ending) -> None:
        """Running out of memory is a result. Any other failure is a crash."""
        errors = list(map(self._without_secrets, self.output.errors()))
        done = self._steps_done()
        if ending.stalled:
            no_step = "" if done else f"No step was seen, because {self._why_no_step([])}. "
            raise CrashError(
                f"it made no progress, and was ended. {no_step}"
                "If it needs longer, raise 'stall_minutes'."
            )
        # In one process the last exception ended it. Among ranks, the first made the others fail.
        error = next(iter(errors if self.spec.target.ranks > 1 else reversed(errors)), "")
        if not says_out_of_memory(error):
            reason = f"{ending}: {error}" if error and ending.code > 0 else str(ending)
            raise CrashError(reason + self._about_its_writes())
        if self.meters.hardware.gpu_busy:
            raise CrashError("it ran out of memory, but another program was using the GPU. End it.")
