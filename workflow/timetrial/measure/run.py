"""The phases of one run, in order, as one rank goes through them."""

import gc
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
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
from timetrial.measure.team import Team
from timetrial.measure.trace import Trace
from timetrial.study.record import Record
from timetrial.study.settings import micro_batch
from timetrial.study.spec import Spec
from timetrial.tasks import load_task
from timetrial.tasks.parts.shape import Shape, input_size

# DDP regroups its buckets in the second step. A GPU also autotunes and raises its clocks.
WARMUP_STEPS = {"cpu": 2, "cuda": 10, "mps": 10}
SECONDS_WORTH_SAVING = 120
TRIAL_STEPS = {"cpu": 3, "cuda": 60, "mps": 20}
TRIAL_EVALUATION_BATCHES = {"cpu": 1, "cuda": 20, "mps": 5}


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
        record, team, seconds = self.record, self.team, self.seconds
        self.get_ready()
        self._train()
        record.samples = self.trace.done * self.spec.workload.batch_size
        record.losses, record.hashes.order = self.trace.losses(), self.trace.order_hash()
        record.effective["pinned"] = self.feeder.pinned
        if team.device.type == "cuda":
            seconds["train_by_events"] = max(team.gather(self.trace.device_seconds))
        if record.losses.last is None or not self.trainer.is_finite():
            record.status = "diverged"
            return
        self.report("evaluating")
        most = TRIAL_EVALUATION_BATCHES[team.device.type] * self.spec.workload.batch_size
        with phase("evaluation", seconds, team):
            record.quality = evaluate(
                self.trainer, self.feeder, self.micro_batch, most if self.spec.trial else None
            )
        seconds["total"] = self._total()
        record.status = "ok"

    def get_ready(self) -> None:
        self._set_up()
        gc.freeze()  # collections in the timed loop need not visit the libraries' objects
        gc.enable()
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
            self.report("training", trace.done, last)
            return self.pauses.is_due()

        self.pauses.restart()
        with phase("train", self.seconds, self.team):
            self.trainer.train(self.steps(trace.done, last), trace, should_pause)
        trace.read_stretch()
        late = max(self.team.gather(compiled_graphs() - graphs))
        self.record.effective["compiled_on_the_clock"] += late

    def steps(self, first: int, end: int) -> Iterator[Step]:
        workload, team, size = self.spec.workload, self.team, self.micro_batch
        samples = len(self.feeder.splits["train"])
        orders = islice(
            training_orders(workload, samples, team.rank, team.size, first), end - first
        )
        batches = self.feeder.for_training(part for o in orders for part in o.in_parts(size))
        return zip(*[batches] * (workload.batch_size // team.size // size), strict=True)

    def _set_up(self) -> None:
        spec, team, effective = self.spec, self.team, self.record.effective
        assert spec.store
        workload, task, device = spec.workload, load_task(spec.workload.task), team.device
        size = input_size(workload, self.manifest.typical_size)
        steps = workload.total_steps(self.manifest.facts.splits["train"].samples)
        job = recipes.Job(steps, workload.batch_size * math.prod(size))
        choices = recipes.choose(spec.software, team, job)
        decoded = decoded_for(workload, spec.software, spec.store)
        self.micro_batch = micro_batch(workload, spec.target)
        self.feeder = Feeder(spec.store, decoded, workload, size, choices, team)
        effective |= {
            "device": device.type,
            "processes": team.size,
            "threads": torch.get_num_threads(),
            "global_batch": workload.batch_size,
            "micro_batch": self.micro_batch,
            "image_size": list(size),
            "steps": steps,
            # Each loader worker makes a batch first, since it may still have imports to do.
            "warmup_steps": max(
                WARMUP_STEPS[device.type], 0 if decoded else choices.loader_workers
            ),
            "input": "decoded" if decoded else "files",
            "decoded_size": list(decoded.size) if decoded else None,
            **recipes.apply_flags(choices, device),
        }
        weights = weights_path(workload.weights, spec.data_dir) if workload.weights else None
        torch.manual_seed(workload.seed)  # and built on the CPU: the same weights for every device
        model = task.build(workload, Shape(len(self.manifest.classes), size, weights))
        effective |= provenance.model_facts(model)
        self.trainer = Trainer(task, workload, choices, team, model)
        self.trace = Trace(steps, team)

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

    def _train(self) -> None:
        trace, team, seconds, pauses = self.trace, self.team, self.seconds, self.pauses
        # A trial takes the first steps of the real schedule, so its learning rate rises as slowly.
        last = min(trace.steps, TRIAL_STEPS[team.device.type]) if self.spec.trial else trace.steps
        checkpoint = Checkpoint(
            self.spec.checkpoint, identity(self.spec, self.record), self.trainer, trace
        )
        with phase("checkpoint", seconds, team):
            earlier = checkpoint.restore(self.record)
        seconds |= {name: seconds.get(name, 0) + value for name, value in earlier.items()}

        while trace.done < last:
            self.train_towards(last)
            if not self.trainer.is_finite():
                return
            # A long run also saves after its last step, so that a kill in evaluation costs nothing.
            is_long = seconds["train"] > SECONDS_WORTH_SAVING
            if trace.done < last or pauses.stopping or is_long or self.spec.trial:
                with phase("checkpoint", seconds, team):
                    checkpoint.save(seconds | {"total": self._total()}, self.record)
            if pauses.stopping and trace.done < last:
                raise InterruptedRunError(f"stopped after step {trace.done:,} of {trace.steps:,}")

    def _total(self) -> float:
        """This attempt so far, on top of the earlier ones."""
        return self.seconds.get("total", 0) + time.time() - self.launched
