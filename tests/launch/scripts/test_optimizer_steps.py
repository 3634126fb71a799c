"""The hook in real torch scripts. Each script keeps its own log, to which the record is held."""

from pathlib import Path

import pytest

from made_up import TWO_PROCESSES
from running import needs_two_cores
from scripts import DDP, PLAIN, own_log, timed, torch_script
from timetrial.analysis.run_checks import run_doubts
from timetrial.launch.recording import CrashError

pytestmark = pytest.mark.slow

LOOPS = {
    "a wrapping optimiser": """
        class Wrapper(torch.optim.Optimizer):
            def __init__(self, inner):
                super().__init__(inner.param_groups, {})
                self.inner = inner
            def step(self):
                self.inner.step()
        optimizer = Wrapper(sgd())
        while True:
            backward(); note(); optimizer.step()
        """,
    "a subclass that calls super": """
        class Mine(torch.optim.SGD):
            def step(self):
                super().step()
        sgd()  # once one is built, the parent's step calls the hook too
        optimizer = Mine(net.parameters(), 0.001)
        while True:
            backward(); note(); optimizer.step()
        """,
    "a GAN and an optimiser for each tensor": """
        other = torch.nn.Linear(4, 1)
        optimizers = [sgd(), *(torch.optim.SGD([p], 0.1) for p in other.parameters())]
        while True:
            backward(); backward(model=other); note()
            for optimizer in optimizers:
                optimizer.step()
        """,
    "a closure, and a new optimiser for each epoch": """
        import gc
        while True:
            optimizer = sgd(); gc.collect(1)
            for _ in range(5):
                optimizer.step(lambda: (backward(), note())[0])
        """,
    "overflows under GradScaler, unfused and then fused": """
        scaler, optimizer = torch.amp.GradScaler("cpu"), sgd()
        for step in range(99):
            if step == 6:
                del optimizer; optimizer = sgd(fused=True)
            optimizer.zero_grad()
            scaler.scale(net(torch.ones(8, 4)).mean() * (1e38 if step % 3 == 0 else 1)).backward()
            note(); scaler.step(optimizer); scaler.update()
        """,
    "a loop that swallows every exception": """
        optimizer = sgd()
        for step in range(99):
            try:
                backward(); step < 12 and note(); optimizer.step()
            except BaseException:
                pass
        """,
}


def doubts(record):
    return {doubt.kind for doubt in run_doubts([record])} - {"short runs", "busy machine"}


@pytest.mark.parametrize("loop", LOOPS)
def test_a_step_is_one_iteration_of_the_script(loop):
    torch_script(LOOPS[loop])
    record = timed(steps=10, samples_per_step=8)
    assert len(own_log()) == 2 + 10
    assert (record.status, record.effective.steps, record.samples) == ("ok", 10, 80)


def test_the_clocks_divide_the_run_and_the_record_has_the_scripts_own_settings():
    torch_script("""
        torch.set_num_threads(7); time.sleep(0.5)
        optimizer = sgd(); time.sleep(0.7)
        try:
            while True:
                with torch.autocast("cpu", torch.bfloat16):
                    backward()
                time.sleep(0.05); note(); optimizer.step()
        finally:
            open("left", "w").close()
        """)
    record, log = timed(steps=20), own_log()
    clocks, effective = record.clocks, record.effective
    assert clocks.train == pytest.approx(log[-1][0] - log[1][0], rel=0.05)
    assert min(clocks.startup - 0.5, clocks.warmup - 0.7) > 0
    assert clocks.total == pytest.approx(clocks.startup + clocks.warmup + clocks.train, abs=1e-3)
    assert (effective.threads, effective.precision, effective.parameters) == (7, "bf16", 5)
    assert {"python", "torch", "numpy"} <= set(record.libraries)
    assert doubts(record) - {"long pauses"} == {"overridden settings", "steps as samples"}
    assert Path("left").exists()


def test_an_evaluation_between_a_batch_and_its_step_is_not_counted_as_training():
    torch_script("""
        train, val = (DataLoader(TensorDataset(torch.ones(size, 4)), 8) for size in (800, 80))
        optimizer = sgd()
        for step, (x,) in enumerate(train):
            if step % 5 == 0:
                list(val)
            backward(x); optimizer.step()
    """)
    assert timed(steps=20).samples == 20 * 8


@pytest.mark.parametrize("workers", [0, 1])
def test_samples_come_from_the_loader_with_accumulation_short_batches_and_evaluation(workers):
    torch_script(f"""
        class Slow(TensorDataset):
            def __getitem__(self, index):
                time.sleep(0.002)
                return super().__getitem__(index)
        train = DataLoader(Slow(torch.ones(43, 4)), 8, num_workers={workers})
        optimizer, seen = sgd(), 0
        while True:
            for number, (x,) in enumerate(train, 1):
                backward(x); seen += len(x)
                if number % 2 == 0:
                    note(seen); seen = 0; optimizer.step()
            for _ in DataLoader(TensorDataset(torch.ones(500, 4)), 100):
                time.sleep(0.1)
        """)
    record = timed(steps=8)
    assert record.samples == sum(samples for _, samples in own_log()[2:]) == 3 * 11 + 5 * 16
    assert (record.effective.global_batch, record.script.samples_from) == (16, "loader")
    assert record.script.pauses >= 3 and record.phases[0]["pauses"] > 3 * 0.45
    assert 0.002 * 50 < record.phases[0]["input"] < record.clocks.train - 1.5
    assert "long pauses" in doubts(record)


@needs_two_cores
def test_under_torchrun_the_samples_of_all_ranks_count_and_all_leave_cleanly():
    torch_script(DDP)
    record = timed("torchrun train.py", TWO_PROCESSES, steps=10, samples_per_step=8)
    assert len(own_log()) == 2 * 12
    assert (record.samples, record.effective.global_batch, len(record.phases)) == (160, 16, 2)
    assert doubts(record) <= {"long pauses"}


@needs_two_cores
def test_one_process_under_a_target_of_two_is_refused_at_its_first_step():
    torch_script(PLAIN)
    with pytest.raises(CrashError, match=r"trained in 1 process, but target 't' has 2.*torchrun"):
        timed(target=TWO_PROCESSES)


def test_without_steps_it_runs_to_its_end_and_a_short_script_keeps_what_it_gave():
    torch_script("""
        optimizer = sgd()
        for (x,) in DataLoader(TensorDataset(torch.ones(80, 4)), 8):
            backward(x); optimizer.step()
        time.sleep(1)
        """)
    whole = timed()
    clocks = whole.clocks
    assert (whole.samples, doubts(whole) - {"long pauses"}) == (64, set())
    assert clocks.total > clocks.startup + clocks.warmup + clocks.train + 1
    short = timed(steps=100, samples_per_step=4)
    assert (short.samples, doubts(short) - {"long pauses"}) == (32, {"ended early", "sample count"})


def test_weights_that_are_updated_by_hand_give_no_throughput():
    torch_script("for _ in range(30): backward(); net.weight.data -= 0.01 * net.weight.grad")
    with pytest.raises(CrashError, match=r"never called a torch optimiser's step.*Add 'progress'"):
        timed(steps=10)
    assert not list(Path("runs").rglob("*.json"))


def test_divergence_and_running_out_of_memory_are_results():
    torch_script("net.weight.data.fill_(float('nan'))" + PLAIN)
    record = timed(steps=3)
    assert (record.status, record.samples_per_second) == ("diverged", None)
    torch_script("torch.empty(2**50)")
    assert timed(steps=3).status == "oom"
