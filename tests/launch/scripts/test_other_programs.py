"""Commands with no torch in them: `progress`, whole commands, their environment, and faults."""

import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import ModuleType

import psutil
import pytest

from made_up import ONE_THREAD, save
from running import environment, write_spec
from scripts import COUNTING, FAKE_NVML, PLAIN, bare_python, own_log, timed, torch_script
from testbeds import wait_for
from timetrial.common.errors import InputError
from timetrial.common.machine import this_machine
from timetrial.launch.recording import CrashError
from timetrial.records.imports import hash_now

STEP = r"step (\d+)"
WITH_A_CHILD = """
import os, subprocess, time
child = subprocess.Popen(["sleep", "999"], start_new_session=True)
print("pids", os.getpid(), child.pid)
"""


def survivors():
    pids = re.search(r"pids (\d+) (\d+)", Path("output.log").read_text()).groups()
    processes = (psutil.Process(int(pid)) for pid in pids if psutil.pid_exists(int(pid)))
    return [each for each in processes if each.status() != psutil.STATUS_ZOMBIE]


def test_progress_times_a_program_and_then_stops_it():
    save("train.py", WITH_A_CHILD + COUNTING.replace("print(", "print(time.time(), "))
    record = timed("python train.py 9999", progress=STEP, steps=100, samples_per_step=4)
    lines = (line.split() for line in Path("output.log").read_text().splitlines()[1:])
    printed = {int(step): float(time) for time, _, step in lines}
    first, steps = record.effective.warmup_steps, record.effective.steps
    assert steps >= 100 and record.samples == 4 * steps  # more, if two lines arrived together
    assert record.clocks.train == pytest.approx(printed[first + steps] - printed[first], rel=0.05)
    assert (record.script.timed_by, list(record.imports)) == ("progress", ["train.py"])
    assert survivors() == []


def test_a_program_that_would_buffer_a_pipe_is_timed_truly():
    save("train.pl", 'for (1..60) { select(undef, undef, undef, 0.01); print "step $_\\n" }')
    record = timed("perl train.pl", progress=STEP)
    assert record.effective.steps > 50 and record.clocks.train > 0.01 * record.effective.steps * 0.9
    assert record.libraries == {}


def test_a_loud_program_is_moved_from_the_terminal_to_a_pipe_and_loses_no_step():
    loud = 'print(("x" * 99 + "\\n") * 10_000, sys.stdout.isatty(), "step", step)'
    save("train.py", COUNTING.replace('print("step", step)', loud))
    record = timed("python train.py 150", progress=STEP)
    assert record.effective.warmup_steps + record.effective.steps == 150
    assert Path("output.log").read_text().endswith(" False step 150\n")


def test_a_whole_command_has_a_time_and_never_a_throughput():
    record = timed("sleep 0.7", samples_per_step=8)
    assert (record.status, record.samples, record.samples_per_second) == ("ok", None, None)
    assert record.clocks.total >= 0.7 and record.speed == 1 / record.clocks.total
    assert "started no Python" in record.script.why_whole


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, r"did not import torch. Add 'progress'.*leave out 'steps'"),
        ({"progress": r"batch (\d+)"}, "no line of its output matched"),
        ({"progress": STEP, "warmup_steps": 50}, "only step 5, which is warm-up"),
    ],
)
def test_with_steps_and_none_seen_there_is_a_reason_and_no_record(keys, message):
    save("train.py", COUNTING)
    with pytest.raises(CrashError, match=message):
        timed("python train.py 5", steps=3, **keys)


def test_arguments_reach_the_program_as_typed_and_each_run_has_an_empty_scratch_folder():
    save(
        "in here/train.py",
        """
import os, sys
cores = len(os.sched_getaffinity(0)), os.environ["OMP_NUM_THREADS"]
print(sys.argv[2:], os.listdir(sys.argv[1]), *cores)
open(os.path.join(sys.argv[1], "checkpoint"), "w").close()
""",
    )
    command = (
        """python train.py {scratch} {device}:{processes}:{threads} '$(touch x); *' '{"a": {b}}'"""
    )
    for _ in range(2):
        timed(command, ONE_THREAD, folder="in here")
        expected = ["cpu:1:1", "$(touch x); *", '{"a": {b}}']
        assert Path("output.log").read_text() == f"{expected} [] 1 1\n"


def test_another_interpreter_has_its_own_libraries_and_no_path_or_secret_is_recorded(monkeypatch):
    save("own/sitecustomize.py", "print('the user has one too')")
    save(
        "train.py",
        """
import importlib.util, os, lib
assert not importlib.util.find_spec("timetrial") and "HF_HUB_OFFLINE" not in os.environ
token = os.environ["HF_TOKEN"]
print(os.environ["MODE"], token, token[::-1], os.environ["TOKENIZERS_PARALLELISM"])
""",
    )
    monkeypatch.setenv("MY_TOKEN", "s3cr3t")
    env = {"MODE": "/opt/modes/fast", "HF_TOKEN": "$MY_TOKEN", "TOKENIZERS_PARALLELISM": "0"}
    recipe = {
        "python": bare_python("elsewhere", lib="1.2", unused="3"),
        "env": env | {"PYTHONPATH": "own"},
    }
    record = timed("python train.py --api-key 0123456789abcdef --data /opt/sets/a", recipe=recipe)
    assert Path("output.log").read_text().splitlines() == [
        "the user has one too",
        "/opt/modes/fast (hidden) t3rc3s 0",
    ]
    assert record.libraries == {"python": sys.version.split()[0], "lib": "1.2"}
    assert {name: record.environment[name] for name in env} == {
        "MODE": "fast",
        "HF_TOKEN": "(hidden)",
        "TOKENIZERS_PARALLELISM": "0",
    }
    text = next(Path("runs").rglob("*.json")).read_text()
    assert [
        word for word in ("elsewhere", "s3cr3t", "0123456789abcdef", "/opt") if word in text
    ] == []


def test_a_value_from_the_environment_reaches_the_program_and_is_never_stored(monkeypatch):
    monkeypatch.setenv("MINE", "a b/{device}")
    save(
        "train.py",
        "from sys import argv; print(argv[1], argv[1].upper()); argv[2:] and exit(argv[1])",
    )
    record = timed("python train.py --code={env:MINE}")
    assert Path("output.log").read_text() == "--code=(hidden) --CODE=A B/{DEVICE}\n"
    assert record.settings["workload"]["command"] == "python train.py --code={env:MINE}"
    assert "a b" not in record.model_dump_json()
    with pytest.raises(CrashError, match=r"code 1: --code=\(hidden\)$"):
        timed("python train.py --code={env:MINE} fail")


def test_the_record_names_the_script_what_it_imports_and_its_settings_but_not_its_output():
    save("project/tools/__init__.py", "")
    save("project/tools/late.py", "")
    save("project/unused.py", "")
    save("shared/blocks.py", "\ufeffa = 'é'\r\n")
    save("project/settings.yaml", "lr: 1")
    save("project/metrics.json", "{}")
    save("project/run.sh", '#!/bin/sh\nexec python train.py "$@"').chmod(0o755)
    save(
        "project/train.py",
        """
import sys; sys.path.append("../shared"); import blocks
open("metrics.json", "w").write("[1]")
import tools.late
""",
    )
    record = timed("./run.sh --config=settings.yaml --out metrics.json", folder="project")
    names = [
        "../shared/blocks.py",
        "run.sh",
        "settings.yaml",
        "tools/__init__.py",
        "tools/late.py",
        "train.py",
    ]
    assert record.imports == {name: hash_now(Path("project"), name) for name in names}


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("print('Error: harmless'); {}['key']", "exited with code 1: KeyError: 'key'"),
        ("print('out of memory? no'); raise SystemExit('no data')", "exited with code 1: no data"),
        ("os.kill(os.getpid(), 9)", "it was killed"),
        ("print('step 1'); print('step 2'); time.sleep(999)", "made no progress.*'stall_minutes'"),
    ],
)
def test_a_crash_or_a_hang_has_its_reason_and_leaves_no_record_or_process(code, message):
    save("train.py", WITH_A_CHILD + code)
    with pytest.raises(CrashError, match=message):
        timed(progress=STEP, steps=9, spec={"stall_minutes": 0.02})
    assert (survivors(), list(Path("runs").rglob("*.json"))) == ([], [])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_command_is_no_measurement_even_if_it_exits_with_zero(number):
    save(
        "train.py",
        WITH_A_CHILD
        + """
import signal; signal.signal(signal.SIGTERM, signal.default_int_handler); print("ready")
try: time.sleep(999)
except KeyboardInterrupt: pass
""",
    )
    spec = write_spec({"command": "python train.py"}, {"device": "cpu"})
    with (
        Path("output.log").open("w") as log,
        subprocess.Popen(["timetrial", "run", spec], env=environment(), stderr=log) as launcher,
    ):
        wait_for(lambda: "ready" in Path("output.log").read_text())
        launcher.send_signal(number)
    wait_for(lambda: not survivors())
    assert launcher.returncode and not list(Path("runs").rglob("*.json"))


@pytest.mark.parametrize(
    ("command", "keys", "message"),
    [
        ("python trian.py", {}, r"workloads.w.command: trian.py does not exist"),
        ("train.py", {}, r"no program 'train.py' on PATH. Write `python train.py`"),
        ("./train.py", {}, "is not executable"),
        ("python train.py", {"folder": "absent"}, r"workloads.w.folder: absent is no folder"),
        ("env/bin/python train.py", {}, "names its own interpreter"),
        ("uv run python train.py", {}, "`uv run` chooses its own interpreter"),
        ("docker run image", {"steps": 9}, "could not be stopped. Write `docker run --init`"),
        ("python train.py {env:ABSENT}", {}, r"\{env:ABSENT\} needs \$ABSENT"),
        ("python train.py", {"recipe": {"python": "absent"}}, "recipes.mine.python: absent is no"),
        ("python train.py", {"recipe": {"env": {"A": "$ABSENT/b"}}}, r"env.A: \$ABSENT is not set"),
    ],
)
def test_what_cannot_start_is_named(command, keys, message):
    save("train.py", "")
    with pytest.raises(InputError, match=message):
        timed(command, **keys)


@pytest.fixture
def two_gpus(monkeypatch):
    exec(FAKE_NVML, vars(nvml := ModuleType("pynvml")))
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def test_a_command_sees_only_its_targets_gpus_and_must_use_them(two_gpus):
    show = 'echo "[$CUDA_VISIBLE_DEVICES]"'
    timed(f"sh -c '{show}'")
    assert Path("output.log").read_text() == "[]\n"
    with pytest.raises(CrashError, match=r"trained on 'cpu', but target 't' has device 'cuda'"):
        timed("sleep 0.6", {"device": "cuda"})
    start = time.time()
    record = timed(f"sh -c '{show}; touch on-gpu; sleep 1'", {"device": "cuda"}, writes="real")
    assert Path("output.log").read_text() == "[0]\n"
    assert (record.effective.device, record.hardware.gpus) == ("cuda", ["Made-up GPU"])
    assert 100 <= record.usage.joules <= 100 * (time.time() - start)


def test_on_a_gpu_a_command_keeps_the_users_threads_unless_the_target_has_its_own(
    two_gpus, monkeypatch
):
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    show = "sh -c 'echo $OMP_NUM_THREADS; touch on-gpu; sleep 0.7; rm on-gpu'"
    for target, threads in [({}, 7), ({"threads": 1}, 1)]:
        record = timed(show, {"device": "cuda"} | target, writes="real")
        assert (Path("output.log").read_text(), record.effective.threads) == (
            f"{threads}\n",
            threads,
        )


def test_a_slice_of_a_gpu_does_not_pass_for_the_whole_card(two_gpus):
    sys.modules["pynvml"].nvmlDeviceGetMigMode = lambda gpu: [gpu, gpu]
    assert this_machine().gpus == ("Made-up GPU", "Made-up GPU MIG")


@pytest.mark.slow
def test_an_optimiser_on_the_cpu_under_a_cuda_target_is_an_error(two_gpus):
    torch_script("open('on-gpu', 'w')" + PLAIN)
    with pytest.raises(CrashError, match=r"trained on 'cpu'.*Pass \{device\}"):
        timed(target={"device": "cuda"})


@pytest.mark.gpu
@pytest.mark.parametrize("steps", [20, None])
def test_on_a_gpu_the_clock_waits_for_the_device(steps):
    torch_script("""
        net.cuda(); optimizer, big = sgd(), torch.ones(8192, 8192, device="cuda")
        def step():
            big @ big; backward(torch.ones(8, 4, device="cuda"))
        for _ in range(2):
            torch.cuda.synchronize(); note(); [step() for _ in range(20)]
        torch.cuda.synchronize(); note()
        for _ in range(22):
            step(); optimizer.step()
        """)
    record, log = timed(target={"device": "cuda"}, steps=steps, writes="real"), own_log()
    assert record.clocks.train == pytest.approx(log[2][0] - log[1][0], rel=0.2)
    assert record.usage.peak_device_bytes > 4 * 8192**2
