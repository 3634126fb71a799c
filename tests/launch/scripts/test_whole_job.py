"""A short run stands for the whole job. The scripts sleep, so the job's true time is known."""

import random
import sys
import textwrap
from pathlib import Path

import pytest

from made_up import save
from scripts import ALL_CORES, timed, torch_script
from timetrial.analysis.run_checks import run_doubts
from timetrial.commands import typed_command
from timetrial.launch.scripts import program
from timetrial.records.disturbance import disturbance
from timetrial.study.command import Command
from timetrial.study.settings import Target

pytestmark = pytest.mark.slow

ABOUT_THE_MACHINE = {"busy machine", "unknown load", "throttled", "short runs"}
TRAIN = """
due = 0
def train(x, seconds, optimizer=sgd(), model=net):
    global due  # a step makes up for the few milliseconds that a busy machine adds between two
    due = max(due, time.perf_counter() - 0.005) + seconds
    backward(x, model); optimizer.step()
    time.sleep(max(0, due - time.perf_counter()))
class Items(torch.utils.data.Dataset):
    def __init__(self, values, seconds=0): self.values, self.seconds = values, seconds
    def __len__(self): return len(self.values)
    def __getitem__(self, index):
        if self.seconds: time.sleep(self.seconds)
        return torch.full([4], float(self.values[index]))
"""


def job(body):
    torch_script(TRAIN + textwrap.dedent(body))


def doubts(record):
    return {doubt.kind for doubt in run_doubts([record])} - ABOUT_THE_MACHINE


def step_seconds(record):
    return record.clocks.train / record.effective.steps


def as_chosen(monkeypatch):
    """The record of a run with the steps that timetrial chooses, in a fifth of its usual time."""
    monkeypatch.setattr(program, "TRIAL_SECONDS", 0.6)
    monkeypatch.setattr(typed_command, "SECONDS_TO_TIME", 2)
    command = Command(command=[sys.executable, "train.py"])
    folder = Path("results")
    trial = typed_command.try_command("w", command, "t", Target(**ALL_CORES), folder, Path("log"))
    return timed(warmup_steps=10, **typed_command.steps_for(trial, command))


def test_batches_that_were_made_in_a_slow_first_step_are_not_the_loaders_pace():
    job("""
        loader = DataLoader(Items(range(9999), 0.06), 2, num_workers=3, prefetch_factor=10)
        for step, x in enumerate(loader):
            train(x, 0.01 if step else 1.5)
    """)
    record = timed(steps=45)
    assert record.samples_per_second == pytest.approx(3 / 0.06, rel=0.1)
    assert doubts(record) == {"part of the job"}
    assert (record.script.epoch.steps, record.script.epoch.end_seconds) == (5000, None)


def test_emptying_a_queue_loses_no_batch_of_a_stream_and_keeps_the_order():
    job("""
        class Stream(torch.utils.data.IterableDataset):
            def __iter__(self):
                worker = torch.utils.data.get_worker_info().id
                return (torch.full([4], 100.0 * worker + n) for n in range(4 + 20 * worker))
        loader = DataLoader(Stream(), num_workers=2, persistent_workers=True, prefetch_factor=3)
        while True:
            seen = [int(x[0, 0]) for x in loader if not train(x, 0)]
            assert seen == [0, 100, 1, 101, 2, 102, 3, *range(103, 124)], seen
    """)
    assert timed(steps=70).script.was_stopped


def test_a_sorted_epoch_is_timed_all_over(monkeypatch):
    job("""
        for x in DataLoader(Items(range(8000)), 2):
            train(x, 0.01 + 0.04 * x[0, 0].item() / 8000)
    """)
    record = as_chosen(monkeypatch)
    assert step_seconds(record) == pytest.approx(0.03, rel=0.1)
    assert (record.script.epoch.steps, doubts(record)) == (4000, set())


def test_an_epochs_end_counts_once_in_its_true_length_also_where_the_script_goes_by_len():
    job("""
        loader = DataLoader(Items(range(2400)), 2, shuffle=True)
        optimizer, batches = sgd(), 0
        while True:
            for x in loader:
                backward(x); batches += 1
                if batches % 4 == 0: train(x, 0.03, optimizer)
                if batches % len(loader) == 0: time.sleep(3)
    """)
    record = timed(steps=50, thin_to=208)
    epoch = record.script.epoch
    assert (epoch.steps, epoch.end_seconds) == (300, pytest.approx(3, rel=0.1))
    assert step_seconds(record) * 300 == pytest.approx(300 * 0.03 + 3, rel=0.1)


def test_a_long_validation_is_cut_short_and_counts_whole():
    job("""
        for epoch in range(9):
            for x in DataLoader(Items(range(4000)), 2):
                train(x, 0.01)
            with torch.no_grad():
                for x in DataLoader(Items(range(3000))):
                    time.sleep(0.02 + 0.04 * x[0, 0].item() / 3000)
    """)
    record = timed(steps=100, thin_to=102)
    assert record.script.epoch.end_seconds == pytest.approx(3000 * 0.04, rel=0.1)
    assert doubts(record) == {"part of the job"}  # since the script might have ended it sooner


def test_a_validation_that_is_little_of_the_epoch_gets_a_second_after_its_start():
    job("""
        for epoch in range(9):
            for x in DataLoader(Items(range(600_000)), 2):
                train(x, 0.02)
            for x in DataLoader(Items(range(1000), 0.1)):
                print("validated")
    """)
    record = timed(steps=20, thin_to=22)
    assert record.script.epoch.end_seconds == pytest.approx(100, rel=0.1)
    assert Path("output.log").read_text().count("validated") < 60
    assert doubts(record) == set()


def test_a_validation_that_the_script_ends_itself_counts_only_so_far():
    job("""
        for x in DataLoader(Items(range(4000)), 2):
            train(x, 0.01)
        for number, x in enumerate(DataLoader(Items(range(5000), 0.09))):
            if number == 99: break
    """)
    assert timed(steps=20, thin_to=22).script.epoch.end_seconds == pytest.approx(9, rel=0.1)


def test_a_long_end_that_comes_only_every_few_epochs_is_doubted():
    job("""
        for epoch in range(9):
            for x in DataLoader(Items(range(200)), 2):
                train(x, 0.01)
            time.sleep(0 if epoch % 5 else 2)
    """)
    record = timed(steps=30, thin_to=32)
    assert (record.script.epoch.uncertainty, doubts(record)) == ("uneven ends", {"part of the job"})


def test_the_slow_start_of_a_short_epoch_that_is_sorted_counts():
    job("""
        while True:
            for x in DataLoader(Items([0.06] * 30 + [0.02] * 60)):
                train(x, x[0, 0].item())
    """)
    assert step_seconds(timed(steps=80, thin_to=90)) == pytest.approx(0.1 / 3, rel=0.1)


def test_the_time_between_epochs_counts_for_a_program_that_prints_its_steps():
    save(
        "train.py",
        """
import time
while True:
    for step in range(10, 51, 10): time.sleep(0.1); print(f"step {step}/55")
    time.sleep(0.55)
""",
    )
    record = timed(steps=100, progress=r"step (\d+)")
    assert step_seconds(record) * 55 == pytest.approx(1.05, rel=0.1)


def test_what_prepares_or_validates_briefly_gets_every_batch_in_order():
    job("""
        def whole(): return [x[0, 0] for x in DataLoader(Items(range(300)))] == list(range(300))
        assert whole()
        for epoch in range(9):
            for x in DataLoader(Items(range(4000)), 2):
                train(x, 0)
            assert whole()
    """)
    record = timed(steps=20, thin_to=22)
    assert record.script.epoch.is_thinned and not record.script.why_not_thinned


def test_a_script_that_fails_when_it_is_thinned_is_timed_from_its_start_and_doubted():
    job("""
        batches = iter(DataLoader(Items(range(4000)), 2))
        for step in range(2000):
            train(next(batches), 0)
    """)
    record = timed(steps=20, thin_to=22)
    assert "exited with code 1" in record.script.why_not_thinned
    assert record.effective.steps <= 20 and "part of the job" in doubts(record)


def test_ranks_are_thinned_alike():
    job("""
        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(net)
        def loader(size):
            data = Items(range(size))
            return DataLoader(data, 2, sampler=torch.utils.data.DistributedSampler(data), num_workers=1)
        for epoch in range(9):
            for x in loader(4000):
                train(x, 0.01, model=model)
            for x in loader(2000):
                torch.distributed.barrier(); time.sleep(0.02)
    """)  # noqa: E501
    target = {"device": "cpu", "processes": 2, "threads": 1}
    record = timed("torchrun --nproc-per-node 2 train.py", target, steps=30, thin_to=32)
    assert (record.script.epoch.steps, record.effective.global_batch) == (1000, 4)
    assert 500 * 0.02 < record.script.epoch.end_seconds < 20  # a barrier takes its time


def test_a_trainer_that_groups_by_length_reaches_its_evaluation():
    torch_script("""
        from transformers import Trainer, TrainingArguments
        class Model(torch.nn.Linear):
            def forward(self, input_ids, labels):
                time.sleep(0.01 if self.training else 0.1)
                return {"loss": super().forward(input_ids.float()).mean()}
        rows = [{"input_ids": [1, 2, 3, 4], "labels": 0}] * 4000
        keys = dict(eval_strategy="epoch", save_strategy="no", report_to="none", use_cpu=True)
        keys |= dict(train_sampling_strategy="group_by_length", gradient_accumulation_steps=2)
        arguments = TrainingArguments("out", **keys)
        Trainer(Model(4, 1), arguments, train_dataset=rows, eval_dataset=rows[:80]).train()
    """)
    record = timed(steps=20, thin_to=44)
    epoch = record.script.epoch
    assert (epoch.steps, epoch.is_thinned, record.effective.global_batch) == (250, True, 16)
    assert epoch.end_seconds == pytest.approx(1, rel=0.25)


def test_lightning_validates_and_saves_after_a_thinned_epoch():
    job("""
        import lightning
        class Model(lightning.LightningModule):
            def __init__(self): super().__init__(); self.net = net
            def training_step(self, x): time.sleep(0.01); return self.net(x).mean()
            def validation_step(self, x): time.sleep(0.02); self.log("loss", 1.0)
            def on_save_checkpoint(self, _): time.sleep(2)
            def configure_optimizers(self): return sgd(lr=0)
        best = lightning.pytorch.callbacks.ModelCheckpoint(monitor="loss")
        loaders = (DataLoader(Items(range(size)), 2) for size in (4000, 1000))
        lightning.Trainer(accelerator="cpu", max_epochs=9, callbacks=[best]).fit(Model(), *loaders)
    """)
    record = timed(steps=40, thin_to=42)
    assert (record.script.epoch.steps, doubts(record)) == (2000, set())
    # It is an estimate from a part of the validation, less a usual step.
    assert 0.95 * (500 * 0.02 + 2) < record.script.epoch.end_seconds < 16


@pytest.mark.parametrize(("actor", "critic", "steps"), [(25, 25, 60), (12, 60, 10)])
def test_an_actor_and_a_critic_are_timed_over_whole_rounds(actor, critic, steps):
    job(f"""
        value = torch.nn.Linear(4, 1); of_value = sgd(value)
        while True:
            time.sleep(0.3); x = torch.ones(8, 4)
            for _ in range({actor}): train(x, 0.01)
            for _ in range({critic}): train(x, 0.01, of_value, value)
    """)
    record = timed(steps=steps, warmup_steps=10)
    assert step_seconds(record) * actor == pytest.approx(0.3 + (actor + critic) * 0.01, rel=0.1)
    assert (record.script.round_steps, record.script.skipped_steps) == (actor, None)
    assert (record.effective.global_batch, doubts(record)) == (8, set())


def test_a_slow_start_is_left_out_and_a_very_slow_step_is_a_doubt():
    job("""
        for step in range(999):
            train(torch.ones(8, 4), {0: 1.5}.get(step, 0.08 if step < 20 else 0.02))
    """)
    record = timed(steps=70)
    assert step_seconds(record) == pytest.approx(0.02, rel=0.1)
    assert doubts(record) == {"part of the job"}


@pytest.mark.parametrize("rows", ["32", "16 + index % 3 * 16"])
def test_a_loader_of_ready_made_batches_counts_what_the_model_gets(rows):
    job(f"""
        batches = [torch.ones({rows}, 4) for index in range(99)]
        for x in DataLoader(batches):
            train(x[0], 0)
    """)
    record = timed(steps=30)
    assert record.samples / record.effective.steps == pytest.approx(32, rel=0.05)
    assert not record.script.uncertainty


@pytest.mark.parametrize("writes", ["private", "real"])
def test_the_settings_that_a_script_opens_are_followed_and_its_outputs_are_not(writes):
    save("configs/model/small.yaml", "width: 8")
    save("conf.json", "{}")
    save(
        "train.py",
        """
import json, pathlib
json.load(open("conf.json")); pathlib.Path("configs/model/small.yaml").read_text()
json.dump({}, open("made.json", "w")); open("made.json").read()
class Holder: opener = open
Holder().opener("train.py").read()
""",
    )
    assert list(timed(writes=writes).imports) == [
        "conf.json",
        "configs/model/small.yaml",
        "train.py",
    ]


def random_job(seed):
    """Write a script, and return the true seconds of a step, with its share of all else."""
    rng = random.Random(seed)
    step = rng.uniform(0.015, 0.03)
    slow = f"(3 if done < {rng.choice([0, 5, 25])} else 1) + (30 if done == 0 else 0)"
    if rng.random() < 0.2:
        actor = rng.randint(8, 30)
        critic = rng.choice([0, rng.randint(8, 40)])
        rollout = rng.uniform(0.15, 0.4)
        job(f"""
            value = torch.nn.Linear(4, 1); of_value = sgd(value)
            while True:
                time.sleep({rollout}); x = torch.ones(8, 4)
                for _ in range({actor}): train(x, {step})
                for _ in range({critic}): train(x, {step}, of_value, value)
        """)
        return (rollout + (actor + critic) * step) / actor
    batches = rng.choice([40, 150, 400, 3000])
    costs = [step * rng.uniform(0.5, 1.5) for _ in range(batches)]
    if order := rng.choice([0, 1, -1]):
        costs = sorted(costs)[::order]
    workers = rng.choice([0, 2, 3])
    pace = rng.choice([0.2, 2]) * step if workers and batches > 40 else 0
    queue = f"num_workers={workers}, prefetch_factor={rng.choice([2, 8])}" if workers else ""
    validation = rng.choice([0, 40])
    saving = rng.choice([0, 0.5, 1.5])
    job(f"""
        loader, done = DataLoader(Items({costs}, {pace * workers}), {queue}), 0
        for epoch in range({rng.choice([1, 50]) if batches > 150 else 50}):
            for x in loader:
                train(x, x[0, 0].item() * ({slow})); done += 1
            with torch.no_grad():
                for x in DataLoader(Items(range({validation}), 0.02)): net(x)
            time.sleep({saving})
    """)
    return (max(sum(costs), pace * batches) + validation * 0.02 + saving) / batches


@pytest.mark.parametrize("seeds", [range(10), pytest.param(range(10, 50), marks=pytest.mark.long)])
def test_each_random_job_is_within_a_tenth_or_doubted_and_nine_in_ten_are_within(
    seeds, monkeypatch
):
    missed = {}
    for seed in seeds:
        true = random_job(seed)
        record = as_chosen(monkeypatch)
        ratio = step_seconds(record) / true
        print(
            f"seed {seed}: {ratio:.3f}", doubts(record), record.effective.steps, record.script.epoch
        )
        if abs(ratio - 1) > 0.1:
            missed[seed] = ratio
            assert doubts(record) or disturbance(record), missed
    assert len(missed) <= len(seeds) / 10, missed
