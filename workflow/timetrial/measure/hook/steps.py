"""Note when each of the script's steps ends, and stop the script after the last."""

from __future__ import annotations

import atexit
import mmap
import os
import struct
import sys
import threading
import time
from array import array
from typing import Any, Callable

from .changes import Changes
from .epochs import Epochs
from .events import Events
from .graphs import Graphs
from .kernels import KernelClock, steps_to_profile
from .loaders import Loaders
from .models import Models
from .optimizers import Optimizers
from .process import CHANNEL, Process
from .profiler import Profiler
from .stacks import Stacks
from .torch_facts import compiled_graphs
from .wrapping import wrap

FEWEST_TRIAL_STEPS = 3
SECONDS_FOR_OTHER_RANKS = 60
LONGEST_OVERRUN = 3  # times the steps that were asked for, to finish an epoch or a round
END_SHARE = 0.1  # of an epoch: a longer end weighs much
END_SECONDS = (30, 300)  # the bounds within which an end may take that share
MOST_CUDA_EVENTS = 10_000  # after these, only the latest step has one


class Steps:
    """The clock runs from the end of the last warm-up step to the end of the last timed step.

    It waits for the device at those two moments, and never between them.
    """

    def __init__(self, torch: Any, process: Process) -> None:
        assert process.torch
        self.torch = torch
        self.process = process
        self.facts = process.torch
        self.settings = process.settings
        self.events = Events()
        self.epochs = Epochs(self.settings)
        self.loaders = Loaders(torch, self.events, self.epochs)
        self.models = Models(torch, self.events)
        self.changes = Changes(torch, self.models, self.settings)
        self.graphs = Graphs(self.models, self._count)
        self._will_stop = bool(self.settings["steps"] or self.settings["seconds"])
        self.optimizers = Optimizers(self._count, self._restart, self._will_stop)
        self.ends = array("d")  # when the first optimiser was built, and then when each step ended
        self.starts = [0]  # the steps that had been taken each time that warm-up began
        self.clock_start: int | None = None  # the steps that had been taken when warm-up ended
        self.rounds: list[int] = []  # the first step of each, on the clock
        self.result: dict[str, Any] = {}
        self._cuda_events: list[Any] = []
        self._stacks = Stacks(process)
        self._kernels = KernelClock(torch)
        self._steps_to_profile = 0  # after the clock has stopped
        self._profiled_steps = 0
        self._profiler: Profiler | None = None
        if self.settings["profiled_steps"]:
            self._profiler = Profiler(
                torch, self.settings["profiled_steps"], CHANNEL, self._synchronize
            )

    def install(self) -> None:
        module: Any = sys.modules["torch.optim.optimizer"]
        if hasattr(module, "register_optimizer_step_post_hook"):  # since torch 2.0
            wrap(module.Optimizer, "__init__", self._after_building)
            self.optimizers.install(self.torch, module)
            self.loaders.install()
            self.models.install()
            self.changes.install()
            if self._profiler:
                self._stacks.install(self.torch)

    def _after_building(self, real: Callable[..., None], *words: Any, **keys: Any) -> None:
        real(*words, **keys)
        self.optimizers.note_new_optimizer(words[0])
        if not self.ends:
            self._begin()

    def _begin(self) -> None:
        self.ends.append(time.perf_counter())
        self.graphs.install(self.torch.cuda.CUDAGraph)
        self.models.search(True)

    def _restart(self) -> None:
        """Begin the warm-up again, with the step that is now ending."""
        self._read_cuda_events()
        if self._profiler:
            self._profiler.discard()
        done = len(self.ends) - 1
        if done > self.starts[-1]:
            self.starts.append(done)
        self.clock_start = None
        self.rounds = []
        self.loaders.queues.begin_again()
        self.models.search(True)

    def _count(self) -> None:
        if self.graphs.is_capturing:  # nothing runs now, and the replays are the training
            self.graphs.captured_steps += 1
            self._cuda_events = []  # reading them would spoil the capture
            self._restart()
            return
        if self._profiled_steps < self._steps_to_profile:
            self._count_a_profiled_step()
            return
        if self.result.get("was_stopped"):  # the script has caught our SystemExit
            raise SystemExit(0)
        if not self.result:
            self._first_step()
        step = len(self.ends)
        self.events.end_step()
        is_new_epoch = self.epochs.end_step()
        timed = 0 if self.clock_start is None else step - self.clock_start
        if self._profiler:
            self._profiler.step()
            self._stacks.end_step()
            if timed > self.settings["profiled_steps"] and self.result["rank"] == 0:
                self._stacks.start()
        if timed and self.optimizers.is_new_round:
            self.rounds.append(step)
        is_last = bool(timed) and self._will_stop and self._is_last(timed, is_new_epoch)
        if not timed and self._is_warm(step - self.starts[-1]):
            self._start_clock()
        elif is_last:
            self._synchronize()
        elif self._cuda_events:
            self._record_cuda_event()
        self.ends.append(time.perf_counter())
        if self._counter:
            warmup = self.settings["warmup_steps"]
            done = warmup + timed if timed else min(step - self.starts[-1], warmup)
            struct.pack_into("q", self._counter, 0, done)
        if is_last:
            self._stop(timed)

    def _is_warm(self, steps: int) -> bool:
        """A script that runs to its end keeps its queue, as the real job does."""
        left: int = self.settings["warmup_steps"] - steps
        queues = self.loaders.queues
        if not self._will_stop:
            queues.is_settled = True
        elif steps > 1 or left <= 0:  # the first two steps are the slowest
            queues.end_step(left)
        return left <= 0 and queues.is_settled

    def _is_last(self, timed: int, is_new_epoch: bool) -> bool:
        """The clock goes on to the end of a round, and with `thin_to` to that of an epoch."""
        wanted: int | None = self.settings["steps"]
        if self.settings["seconds"] and self._is_tried(timed):
            return True
        if not wanted:
            return False
        if timed >= LONGEST_OVERRUN * wanted:
            return timed >= wanted
        latest = self.epochs.latest
        if self.epochs.thin_to and latest and is_new_epoch:
            is_enough = timed >= (wanted / 2 if latest.is_shortened else wanted)
            return is_enough and not self._needs_another_end(timed)
        if timed < wanted:
            return False
        if self.epochs.may_end_soon:
            return False
        if self.rounds:
            return self.optimizers.is_new_round and len(self.rounds) > 1
        return True

    def _needs_another_end(self, timed: int) -> bool:
        """A single end that weighs much may be of a kind that comes only every few epochs."""
        epochs = self.epochs
        start = self.clock_start or 0
        is_single = sum(step > start for step in epochs.first_steps) == 1
        if not is_single or timed < 2 or epochs.has_ranks or epochs.has_cut:
            return False  # ranks could not agree on it, and a shortened validation has its doubt
        seconds = time.perf_counter() - self.ends[-1] + epochs.skipped.get(len(self.ends), 0)
        return seconds > END_SHARE * self._epoch_seconds(timed - 1)

    def _epoch_seconds(self, timed: int) -> float:
        """At the pace of the timed steps that have ended."""
        pace = (self.ends[-1] - self.ends[-1 - timed]) / timed
        steps: int = self.epochs.facts()["steps"] or 0
        return pace * steps

    def _first_step(self) -> None:
        distributed = self.torch.distributed
        rank = int(os.environ.get("RANK", 0))
        size = int(os.environ.get("WORLD_SIZE", 1))
        has_group = distributed.is_available() and distributed.is_initialized()
        if has_group:
            rank = distributed.get_rank()
            size = distributed.get_world_size()
        self._device = self.facts.device_of(self.optimizers.followed_weights)
        self.result = {
            "rank": rank,
            "ranks": size,
            "has_group": has_group,
            "device": self._device.type,
        }
        self.epochs.has_ranks = size > 1
        self.process.settings_files.stop()
        self.process.send("first-step", self.result)
        if self.epochs.thin_to:
            threading.Thread(target=self._bound_the_end, daemon=True, name="timetrial-end").start()
        with (CHANNEL / "steps").open("r+b") as file:  # shared memory needs no system call
            self._counter = mmap.mmap(file.fileno(), 0) if rank == 0 else None
        self._pid = os.getpid()
        self._graphs_in_warmup = 0
        if not self.ends:  # an unpickled optimiser
            self._begin()
        atexit.register(self._at_exit)
        if multiprocessing := sys.modules.get("multiprocessing.util"):  # its forks skip `atexit`
            multiprocessing.Finalize(None, self._at_exit, exitpriority=0)

    def _start_clock(self) -> None:
        self.clock_start = len(self.ends)
        self.models.search(False)
        self.changes.start_clock()
        self._graphs_in_warmup = compiled_graphs()
        self._synchronize()
        if self._device.type == "cuda":
            self._record_cuda_event()
        if self._profiler and self.result["rank"] == 0:
            self._profiler.start()

    def _record_cuda_event(self) -> None:
        """The host runs ahead of the GPU, so the GPU itself notes when it has finished a step."""
        if len(self._cuda_events) < MOST_CUDA_EVENTS:
            self._cuda_events.append(self.torch.cuda.Event(enable_timing=True))
        self._cuda_events[-1].record(self.torch.cuda.current_stream(self._device))

    def _read_cuda_events(self, has_latest: bool = True) -> None:
        """Replace the host's times by the GPU's. The step after which we waited has no event."""
        if not self._cuda_events:
            return
        first, *others = self._cuda_events
        self._cuda_events = []
        start = self.clock_start
        assert start is not None
        steps = list(range(start + 1, start + 1 + len(others)))
        if steps:
            # After MOST_CUDA_EVENTS steps, the last event has been recorded again in each step.
            latest_step = len(self.ends) - 1
            steps[-1] = latest_step if has_latest else latest_step - 1
            others[-1].synchronize()
        for step, event in zip(steps, others):
            self.ends[step] = self.ends[start] + first.elapsed_time(event) / 1000

    def _is_tried(self, timed: int) -> bool:
        if timed < FEWEST_TRIAL_STEPS:
            return False
        assert self.clock_start is not None
        return time.perf_counter() - self.ends[self.clock_start] > self.settings["seconds"]

    def _bound_the_end(self) -> None:
        """In a thread: send the steps if an epoch's end takes too long. The launcher then stops."""
        shortest, longest = END_SECONDS
        while "was_stopped" not in self.result:
            time.sleep(1)
            start = self.clock_start
            timed = 0 if start is None else len(self.ends) - 1 - start
            if start is not None and timed > 0 and self.epochs.is_over:
                allowed = END_SHARE * self._epoch_seconds(timed)
                is_late = time.perf_counter() - self.ends[-1] > min(max(shortest, allowed), longest)
                if is_late and "was_stopped" not in self.result:
                    self._send(was_stopped=True, is_in_a_step=True)

    def _synchronize(self) -> None:
        if self._device.type == "mps":
            self.torch.mps.synchronize()
        elif self._device.type != "cpu":
            getattr(self.torch, self._device.type).synchronize(self._device)

    def _stop(self, timed: int) -> None:
        """On a GPU, the script first takes a few more steps, whose kernels are measured."""
        self._send(was_stopped=True)
        if not (self.settings["measures_kernels"] and self._device.type == "cuda"):
            self._leave()
        pace = (self.ends[-1] - self.ends[-1 - timed]) / timed
        # Ranks must all take the same number.
        self._steps_to_profile = steps_to_profile(1 if self.epochs.has_ranks else pace)
        self._kernels.start()

    def _count_a_profiled_step(self) -> None:
        """The kernels of an epoch's end are not those of a step."""
        self._profiled_steps += 1
        is_new_epoch = self.epochs.end_step()
        if is_new_epoch or self._profiled_steps == self._steps_to_profile:
            self._synchronize()
            if (seconds := self._kernels.stop()) and not is_new_epoch:
                self.process.send("kernels", {"seconds": seconds / self._profiled_steps})
            self._steps_to_profile = 0
            self._leave()

    def _leave(self) -> None:
        # A rank that left first could make the others fail before they have sent their times.
        deadline = time.monotonic() + SECONDS_FOR_OTHER_RANKS
        while len(list(CHANNEL.glob("steps-*.json"))) < self.settings["reports"]:
            if time.monotonic() > deadline:
                break
            time.sleep(0.05)
        raise SystemExit(0)

    def _at_exit(self) -> None:
        if "was_stopped" not in self.result and os.getpid() == self._pid:
            if self._profiler:
                self._profiler.finish()
            self._send(was_stopped=False, is_in_a_step=True)

    def _send(self, was_stopped: bool, is_in_a_step: bool = False) -> None:
        left = time.perf_counter() if is_in_a_step else None
        self._read_cuda_events(has_latest=is_in_a_step)
        self.epochs.note_skipped()
        self._stacks.stop()
        weights = self.optimizers.weights()
        self.result.update(
            was_stopped=was_stopped,
            to_unix=time.time() - time.perf_counter(),
            ends=self.ends.tolist(),
            starts=self.starts,
            clock_start=self.clock_start,
            left=left,
            rounds=self.rounds,
            takes_turns=self.optimizers.takes_turns,
            epochs=self.epochs.facts(),
            events=self.events.numbers.tolist(),
            step_ends=self.events.step_ends.tolist(),
            axes=self.models.axes,
            first_sums=self.models.first_sums,
            first_indices=self.loaders.first_indices,
            is_data_parallel=self.models.is_data_parallel,
            is_finite=self.facts.is_finite(weights),
            effective=self.facts.of_training(weights),
            compiled_on_the_clock=compiled_graphs() - self._graphs_in_warmup,
            changes=self.changes.report(),
            first_losses=[each.item() for each in self.models.backward.first_losses],
            process=self.process.facts(),
        )
        self.process.send("steps", self.result)
