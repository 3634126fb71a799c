"""The phases of one run, in order, as one rank goes through them."""

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

import torch

from timetrial.data.download import weights_path
from timetrial.data.store import Manifest
from timetrial.measure import provenance, recipes
from timetrial.measure.batches import Feeder
from timetrial.measure.checkpoint import Checkpoint, identity
from timetrial.measure.clocks import phase
from timetrial.measure.compiling import can_compile, compiled_graphs, explaining_failures
from timetrial.measure.decoding import decoded_for
from timetrial.measure.evaluation import evaluate
from timetrial.measure.handover import InterruptedRunError
from timetrial.measure.loop import Step, Trainer
from timetrial.measure.order import training_orders
from timetrial.measure.pauses import Pauses
from timetrial.measure.stretches import samples_to_score, steps_to_take
from timetrial.measure.team import Team
from timetrial.measure.trace import Trace
from timetrial.measure.untrained import untrained_output
from timetrial.measure.usage import Meter
from timetrial.study.record import Evaluation, Record
from timetrial.study.settings import SECONDS_WORTH_SAVING, micro_batch
from timetrial.study.spec import Spec
from timetrial.tasks import load_task
from timetrial.tasks.parts.shape import Shape, input_size

# DDP regroups its buckets in the second step. A GPU also autotunes and raises its clocks.
WARMUP_STEPS = {"cpu": 2, "cuda": 10, "mps": 10}


@dataclass
class Run:
    """It fills the record in as it goes, so that the record is of use if memory runs out."""

    spec: Spec
    team: Team
    manifest: Manifest
    record: Record
    launched: float
    report: Callable[..., None]
    may_compile: bool = True
    seconds: dict[str, float] = field(default_factory=lambda: {"checkpoint": 0.0})

    def measure(self) -> None:
        self.get_ready()
        self._train()
        record, trace, team, seconds = self.record, self.trace, self.team, self.seconds
        record.samples = trace.done * self.spec.work.batch_size
        record.losses, record.phases = trace.losses(), trace.phases()
        # Runs stop at different steps on the way to a quality target, but all take the first ones.
        record.hashes.order = trace.order_hash(self._steps_between_evaluations())
        record.effective["pinned"] = self.feeder.pinned
        if team.device.type == "cuda":
            seconds["train_by_events"] = max(team.gather(trace.device_seconds))
        if record.losses.last is None or not self.trainer.is_finite():
            record.status = "diverged"
            return
        if not self.spec.seeks_quality:
            self._evaluate()
        seconds["total"] = self._total()
        record.usage, record.status = self.meter.usage(), "ok"

    def get_ready(self) -> None:
        self.set_up()
        gc.freeze()  # collections in the timed loop need not visit the libraries' objects
        gc.enable()
        self.meter = Meter(self.team)
        self.team.meet()
        self.seconds["startup"] = time.time() - self.launched
        self.report("warming up")
        with phase("warmup", self.seconds, self.team):
            self._warm_up()
        self.pauses = Pauses(self.team, self.spec.checkpoint_minutes)

    def train_towards(self, last: int) -> None:
        """On the training clock, until that step or until a checkpoint is due."""
        trace, graphs = self.trace, compiled_graphs()

        def should_pause() -> bool:
            self.report("training", trace.done, self.last_step)
            return self.pauses.is_due()

        with phase("train", self.seconds, self.team):
            self.trainer.train(self.steps(trace.done, last), trace, should_pause)
        trace.read_stretch()
        late = max(self.team.gather(compiled_graphs() - graphs))
        self.record.effective["compiled_on_the_clock"] += late

    def steps(self, first: int, end: int) -> Iterator[Step]:
        workload, team, size = self.spec.work, self.team, self.micro_batch
        samples = len(self.feeder.splits["train"])
        orders = islice(
            training_orders(workload, samples, team.rank, team.size, first), end - first
        )
        batches = self.feeder.for_training(part for o in orders for part in o.in_parts(size))
        return zip(*[batches] * (workload.batch_size // team.size // size), strict=True)

    def set_up(self) -> None:
        spec, team, effective, facts = (
            self.spec,
            self.team,
            self.record.effective,
            self.manifest.facts,
        )
        assert spec.store
        workload, task, device = spec.work, load_task(spec.workload.task), team.device
        size = input_size(workload, self.manifest.typical_size)
        steps = workload.total_steps(facts.splits["train"].samples)
        choices = recipes.choose(spec.software, team, recipes.Job.of(workload, size, steps))
        if workload.reads_text:
            choices = replace(choices, loader_workers=0, channels_last=False)
        decoded = decoded_for(workload, spec.software, spec.store)
        self.micro_batch = micro_batch(workload, spec.target)
        self.last_step = steps_to_take(spec, steps)
        self.trace = Trace(steps, team)
        self.feeder = Feeder(spec.store, decoded, workload, size, choices, team, self.trace.laps)
        effective |= {
            "device": device.type,
            "processes": team.size,
            "threads": torch.get_num_threads(),
            "global_batch": workload.batch_size,
            "micro_batch": self.micro_batch,
            **({"sequence_length": size[1]} if workload.reads_text else {"image_size": list(size)}),
            "steps": steps,
            "seed": workload.seed,
            # Each loader worker makes a batch first, since it may still have imports to do.
            "warmup_steps": max(
                WARMUP_STEPS[device.type], 0 if decoded else choices.loader_workers
            ),
            "input": "tokens" if workload.reads_text else "decoded" if decoded else "files",
            "decoded_size": list(decoded.size) if decoded else None,
            **recipes.apply_flags(choices, device),
        }
        weights = weights_path(workload.weights, spec.data_dir) if workload.weights else None
        torch.manual_seed(workload.seed)  # and built on the CPU: the same weights for every device
        model = task.build(workload, Shape(facts.classes, size, weights))
        effective |= provenance.model_facts(model)
        with self._off_the_clocks():
            if team.rank == 0:  # DDP gives the others its weights
                self.record.probes.untrained_output = untrained_output(
                    task, model, self.feeder.files.made, facts.splits["val"].samples
                )
        self.trainer = Trainer(task, workload, choices, team, model, self.trace.laps)

    @contextmanager
    def _off_the_clocks(self) -> Iterator[None]:
        spent: dict[str, float] = {}
        with phase("aside", spent, self.team):
            yield
        self.launched += spent["aside"]

    def _warm_up(self) -> None:
        trainer, effective, recipe = self.trainer, self.record.effective, self.spec.software
        if trainer.choices.compile and not (
            self.may_compile and can_compile(self.team, insist=bool(recipe.compile))
        ):
            trainer.choices = replace(trainer.choices, compile=False)
        before = compiled_graphs()
        with explaining_failures():
            trainer.warm_up(self.steps(0, effective["warmup_steps"]))
        effective |= {"compile": compiled_graphs() > before, "compiled_on_the_clock": 0}
        if decoded := self.feeder.decoded:
            decoded.settle(recipe.data_in)
            effective["data_in"] = decoded.place
            list(self.steps(0, 1))  # once through the path that training will take
        on_device = decoded and decoded.place == "device"
        self.meter.forget_warm_up(decoded.stored.nbytes if decoded and on_device else 0)

    def _train(self) -> None:
        trace, team, seconds, pauses = self.trace, self.team, self.seconds, self.pauses
        record, last, every = self.record, self.last_step, self._steps_between_evaluations()
        checkpoint = Checkpoint(
            self.spec.checkpoint, identity(self.spec, record), self.trainer, trace
        )
        with phase("checkpoint", seconds, team):
            earlier = checkpoint.restore(record)
        seconds |= {name: seconds.get(name, 0) + value for name, value in earlier.items()}
        self.meter.earlier = record.usage

        while not self._is_done():
            stop = min(last, (trace.done // every + 1) * every) if every else last
            with self.meter.watching_the_cpu():
                self.train_towards(stop)
            if not self.trainer.is_finite():
                return
            if every and trace.done == stop:
                self._look_for_quality()
            # A long run also saves after its last step, so that a kill in evaluation costs nothing.
            # A short stretch does, to show what a checkpoint costs.
            is_long = seconds["train"] > SECONDS_WORTH_SAVING
            is_stretch = self.spec.trial or self.spec.purpose.forecast
            if pauses.due or (self._is_done() and (is_long or is_stretch)):
                record.usage, record.checkpoints = self.meter.usage(), (record.checkpoints or 0) + 1
                with phase("checkpoint", seconds, team):
                    checkpoint.save(seconds | {"total": self._total()}, record)
                pauses.restart()
            if pauses.stopping and not self._is_done():
                raise InterruptedRunError(f"stopped after step {trace.done:,} of {last:,}")

    def _is_done(self) -> bool:
        record = self.record  # without a score, a quality target can never be reached
        return self.trace.done >= self.last_step or bool(record.reached or record.quality.error)

    def _steps_between_evaluations(self) -> int | None:
        samples = self.manifest.facts.splits["train"].samples
        return (
            self.spec.work.steps_between_evaluations(samples) if self.spec.seeks_quality else None
        )

    def _evaluate(self) -> None:
        self.report("evaluating")
        samples = self.manifest.facts.splits["val"].samples
        most = samples_to_score(self.spec, samples, self.trainer.choices.loader_workers)
        if most < samples and self.team.device.type != "cpu":
            with self._off_the_clocks():  # a GPU's first pass is slow, and must not be multiplied
                evaluate(self.trainer, self.feeder, self.micro_batch, self.spec.work.batch_size)
        with phase("evaluation", self.seconds, self.team):
            quality = evaluate(
                self.trainer,
                self.feeder,
                self.micro_batch,
                most,
                partial(self.report, "evaluating"),
            )
        self.record.quality = self.team.gather(quality)[0]

    def _look_for_quality(self) -> None:
        self._evaluate()
        record, work, step = self.record, self.spec.work, self.trace.done
        seconds = round(self.seconds["train"] + self.seconds["evaluation"], 3)  # as MLLOG has it
        value = record.quality.value
        record.evaluations.append(
            Evaluation(step=step, samples=step * work.batch_size, seconds=seconds, quality=value)
        )
        record.reached = work.is_reached_by(value)

    def _total(self) -> float:
        """This attempt so far, on top of the earlier ones."""
        return self.seconds.get("total", 0) + time.time() - self.launched
