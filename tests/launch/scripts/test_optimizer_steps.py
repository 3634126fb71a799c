"""The hook in real torch scripts. Each script keeps its own log, to which the record is held."""

from pathlib import Path

import pytest

from made_up import TWO_PROCESSES, save
from many_scripts import timed_in_forks
from running import command, long, needs_two_cores
from scripts import DDP, PLAIN, own_log, timed, torch_script
from timetrial.analysis.run_checks import remarks, run_doubts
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
    return {doubt.kind for doubt in run_doubts([record])} - {"short runs", "busy machine", "trend"}


def test_a_step_is_one_iteration_of_the_script(tmp_path):
    results = timed_in_forks(tmp_path, list(LOOPS.values()), steps=10)
    for number, (loop, (record, _)) in enumerate(zip(LOOPS, results, strict=True)):
        assert len(Path(f"script-{number}/own.log").read_text().splitlines()) == 2 + 10, loop
        assert (record.status, record.effective.steps, record.samples) == ("ok", 10, 80), loop
        assert record.effective.parameters == (10 if "GAN" in loop else 5), loop


def test_a_finders_steps_are_not_on_the_clock_whether_or_not_the_script_is_stopped(tmp_path):
    body = """
        finder = sgd(lr=1e-6)
        for _ in range(30):
            backward(); finder.step()
        optimizer = sgd()
        for _ in range(40):
            backward(); time.sleep(0.01); note(); optimizer.step()
        """
    for name, keys, steps in [("stopped", {"steps": 35}, 35), ("whole", {}, 38)]:
        ((record, _),) = timed_in_forks(tmp_path / name, [body], **keys)
        assert (record.effective.steps, record.script.skipped_steps) == (steps, 30)
        assert record.clocks.train >= 0.01 * steps


def test_deepspeeds_update_is_one_step_however_often_it_calls_the_optimiser():
    """The engine here has only what the hook needs of the real one."""
    save(
        "deepspeed/runtime/engine.py",
        "class DeepSpeedEngine:\n"
        "    def _take_model_step(self):\n"
        "        for _ in range(3): self.basic_optimizer.step()\n",
    )
    torch_script("""
        from deepspeed.runtime.engine import DeepSpeedEngine
        engine = DeepSpeedEngine()
        engine.basic_optimizer, engine.parameters = sgd(), net.parameters
        engine.basic_optimizer.param_groups[0]["params"] = []  # as ZeRO 3 leaves it
        while True:
            backward(); note(); engine._take_model_step()
        """)
    record = timed(steps=10, writes="real")
    assert (len(own_log()), record.samples) == (2 + 10, 80)


def test_compiled_models_are_counted_and_compile_as_often_as_without_the_hook():
    torch_script("""
        from torch import nn
        class Mine(nn.Sequential):  # torch compiles its own classes in another way
            def forward(self, x):
                return self[1](self[0](x))
        def blocks():
            return Mine(*(Mine(nn.Linear(4, 4), nn.ReLU()) for _ in range(2)))
        graphs = []
        def backend(graph, inputs):
            graphs.append(graph)
            return graph
        whole, by_blocks, in_place, inside = (blocks() for _ in range(4))
        optimizer = sgd(nn.ModuleList([whole, by_blocks, in_place, inside]))
        whole(torch.ones(8, 4))  # a check of the shapes
        whole = torch.compile(whole, backend=backend, fullgraph=True)
        by_blocks[0] = torch.compile(by_blocks[0], backend=backend)
        in_place.compile(backend=backend)
        @torch.compile(backend=backend)
        def with_a_break(x):
            y = inside(x)
            torch._dynamo.graph_break()
            return inside[0](y)
        for x in DataLoader(torch.randn(64, 4), 8):
            sum(f(x) for f in (whole, by_blocks, in_place, with_a_break)).mean().backward()
            optimizer.step(); print(len(graphs), file=own_log)
        """)
    record = timed(writes="real")
    with_hook = Path("own.log").read_text()
    Path("own.log").unlink()
    command("python", "train.py")
    assert with_hook == Path("own.log").read_text() and len(set(with_hook.split())) == 1
    assert (record.effective.compile, record.effective.compiled_on_the_clock) == (True, 0)
    assert (record.samples, record.script.model_batch, record.script.uncertainty) == (48, 8, None)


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
    record, log = timed(steps=20, writes="real"), own_log()
    clocks, effective = record.clocks, record.effective
    assert clocks.train == pytest.approx(log[-1][0] - log[1][0], rel=0.05)
    assert min(clocks.startup - 0.5, clocks.warmup - 0.7) > 0
    assert clocks.total == pytest.approx(clocks.startup + clocks.warmup + clocks.train, abs=1e-3)
    assert (effective.threads, effective.precision, effective.parameters) == (7, "bf16", 5)
    assert {"python", "torch", "numpy"} <= set(record.libraries)
    assert doubts(record) - {"long pauses"} == {"overridden settings"}
    assert Path("left").exists()


@pytest.mark.parametrize("workers", [long(0), 1])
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
    record = timed(steps=8, writes="real")
    timed_steps = own_log()[record.effective.warmup_steps :]
    assert record.samples == sum(samples for _, samples in timed_steps) == 3 * 11 + 5 * 16
    assert (record.effective.global_batch, record.script.samples_from) == (16, "loader")
    assert record.script.epoch.steps == 3 and record.phases[0]["epoch_end"] > 8 / 3 * 0.45
    assert 0.002 * 50 < record.phases[0]["input"] < record.clocks.train - 1.2
    assert not {"long pauses", "part of the job"} & doubts(record)


@needs_two_cores
def test_under_torchrun_the_samples_of_all_ranks_count_and_all_leave_cleanly():
    torch_script(DDP)
    record = timed("torchrun train.py", TWO_PROCESSES, steps=10, samples_per_step=8, writes="real")
    assert len(own_log()) == 2 * 12
    assert (record.samples, record.effective.global_batch, len(record.phases)) == (160, 16, 2)
    assert doubts(record) <= {"long pauses", "part of the job"}


@needs_two_cores
def test_ranks_that_read_the_same_batch_count_it_once():
    torch_script("""
        torch.distributed.init_process_group("gloo"); torch.manual_seed(0)
        optimizer = sgd()
        for x in DataLoader(torch.randn(999, 4), 8, shuffle=True):
            backward(x); torch.distributed.all_reduce(net.weight.grad); optimizer.step()
        """)
    record = timed("torchrun train.py", TWO_PROCESSES, steps=10)
    assert (record.samples, record.effective.global_batch) == (80, 8)
    assert doubts(record) <= {"long pauses", "part of the job"}
    assert remarks([record], 1, 0) == ["2 processes share one batch, so each sample counts once"]


@needs_two_cores
def test_processes_that_form_no_group_are_marked():
    torch_script(PLAIN)
    assert "separate processes" in doubts(timed("torchrun train.py", TWO_PROCESSES, steps=10))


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
