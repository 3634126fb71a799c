"""The training loop, and the clock around it from which every throughput comes."""

import gc
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from timetrial.common.compile_modes import WITH_OWN_GRAPHS
from timetrial.common.errors import InputError
from timetrial.common.load import Watch
from timetrial.launch.channel import InterruptedRunError
from timetrial.measure.checkpoint import Checkpoint
from timetrial.measure.compiling import compiled_graphs
from timetrial.measure.evaluation import evaluate
from timetrial.measure.history import History
from timetrial.measure.pauses import Pauses
from timetrial.measure.probes.usage import Meter
from timetrial.measure.run import Run, read_back, start_up, warm_up
from timetrial.measure.step import learning_rate
from timetrial.records.parts import Quality
from timetrial.records.protocol import SECONDS_WORTH_SAVING


class Loop:
    """Building one does start-up and warm-up, and then restores the checkpoint if there is one."""

    def __init__(self, run: Run, last_step: int, first_stop: int | None = None) -> None:
        self.run = run
        self.last_step = last_step
        stopwatch = run.stopwatch
        self.watch = Watch(run.world.all_gather)
        setup = start_up(run)
        self.data = setup.data
        self._before = setup.before
        self.history = History(run.config.training.steps, last_step, run.world, setup.timer)
        gc.freeze()  # collections in the timed loop need not visit the libraries' objects
        gc.enable()
        self.meter = Meter(run.world, self.watch, setup.choices.compile_mode in WITH_OWN_GRAPHS)
        run.world.barrier()
        stopwatch.seconds["startup"] = stopwatch.since_launch()
        run.report("warming up")
        with stopwatch.running("warmup"):
            self.trainer = warm_up(run, setup, first_stop or last_step)
            self.meter.forget_warm_up(self.data.bytes_on_device, self.trainer.replay_bytes)
        self.pauses = Pauses(run.world, run.config.checkpoint_minutes)
        self.checkpoint = Checkpoint(run, self.trainer, self.history)
        with stopwatch.running("checkpoint"):
            self.checkpoint.restore()
        self.meter.before_resume = run.result.usage  # `restore` has put a checkpoint's there

    @property
    def step(self) -> int:
        """The number of steps that are done."""
        return self.history.steps_done

    def train(self, until: int) -> None:
        """Train up to that step, or until a checkpoint is due.

        A record's throughput is the samples of all steps, divided by the seconds of this clock.
        Nothing on the clock may wait for the device: no `.item()`, and no printing of a tensor.
        """
        run = self.run
        history = self.history
        timer = self.trainer.timer
        graphs_before = compiled_graphs()
        with self.watch.training(), self.meter.load.watching(), run.stopwatch.running("train"):
            history.start_segment()
            for batches in self.data.steps(self.step, until):
                timer.end("input")
                loss = self.trainer.step(batches, learning_rate(run.config.training, self.step))
                history.add(loss, sum(batch.checksum for batch in batches))  # and counts the step
                run.report("training", self.step, self.last_step)
                must_pause = self.pauses.is_due()
                timer.end("other")
                if must_pause:
                    break
            history.end_segment()
        history.read_segment()
        late = max(run.world.all_gather(compiled_graphs() - graphs_before))
        effective = run.result.effective
        effective.compiled_on_the_clock = (effective.compiled_on_the_clock or 0) + late

    def save_if_due(self, *, finished: bool, always_at_the_end: bool = False) -> None:
        """Save a checkpoint if one is due, and stop the run if a signal asked for that."""
        result = self.run.result
        stopwatch = self.run.stopwatch
        # A long run also saves after its last step, so that a kill in evaluation costs no training.
        is_long = stopwatch.seconds["train"] > SECONDS_WORTH_SAVING
        is_the_jobs = self.pauses.due or (finished and always_at_the_end)
        if is_the_jobs or (finished and is_long):
            result.usage = self.meter.usage()
            result.checkpoints += 1
            # That last one is on no clock, since only the slower targets would pay for it.
            with stopwatch.running("checkpoint") if is_the_jobs else stopwatch.paused():
                self.checkpoint.save()
            self.pauses.restart()
        if self.pauses.stopping and not finished:
            raise InterruptedRunError(f"stopped after step {self.step:,} of {self.last_step:,}")

    def evaluate(self, samples: int | None = None) -> None:
        """Score the model on the evaluation clock: on all validation samples, or the first ones."""
        run = self.run
        metric = run.config.info.metric
        all_samples = len(self.data.source.splits["val"])
        samples = min(samples, all_samples) if samples else all_samples
        run.report("evaluating")
        on_failure = self._on_failed_evaluation()
        if samples < all_samples and not run.world.device.is_cpu:
            with run.stopwatch.paused():  # a GPU's first pass is slow, and must not be multiplied
                evaluate(
                    self.trainer,
                    self.data,
                    run.config.training.batch_size,
                    metric,
                    on_failure=on_failure,
                )
        with run.stopwatch.running("evaluation"):
            progress = partial(run.report, "evaluating")
            quality = evaluate(self.trainer, self.data, samples, metric, progress, on_failure)
        run.result.quality = run.world.all_gather(quality)[0]  # only rank 0 has the scores

    def _on_failed_evaluation(self) -> Callable[[str], None]:
        """A sharded rank that fails cannot meet the others again, since they wait for its weights.

        So once the training is over, each rank is ready to send the result alone, and to leave.
        """
        run = self.run
        if not (self.trainer.choices.shard and run.world.size > 1 and run.result.samples):
            return lambda error: None
        run.result.usage = self.meter.usage()
        alone = replace(run, result=run.world.all_gather(run.result)[0])

        def send_and_leave(error: str) -> None:
            alone.result.status = "ok"
            alone.result.quality = Quality(run.config.info.metric, error=error)
            alone.send_result()
            raise InputError(f"its evaluation failed ({error}).")

        return send_and_leave

    def end_training(self, steps_to_hash: int | None = None) -> bool:
        """Put the history into the result. Returns False if training diverged."""
        run = self.run
        result = self.run.result
        history = self.history
        result.samples = self.step * run.config.training.batch_size  # throughput's numerator
        result.amount = self.data.examples.amount(self.step) if self.data.examples else None
        result.losses = history.losses()
        if not self.trainer.choices.uses_fsdp:  # FSDP2's communication is hidden inside both passes
            result.phases = history.phases()
        result.order_hash = history.order_hash(steps_to_hash)
        result.effective.pinned = self.data.pinned
        read_back(run, self._before)
        if run.world.device.has_streams:
            by_rank = run.world.all_gather(history.device_seconds)
            run.stopwatch.seconds["train_by_events"] = max(by_rank)
        if result.losses.last is None or not self.trainer.is_finite():
            result.status = "diverged"
        return result.status != "diverged"

    def finish(self) -> None:
        """Stop the total clock, and mark the run as done."""
        self.run.stopwatch.seconds["total"] = self.run.stopwatch.total()
        self.run.result.usage = self.meter.usage()
        self.run.result.status = "ok"
