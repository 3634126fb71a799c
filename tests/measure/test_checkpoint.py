"""Runs that are stopped and taken up again, and runs over two nodes."""

import signal
import socket
import sys
from pathlib import Path

import pytest

from made_up import FP32, ONE_THREAD, SLOW_STEPS, TINY_VIT, TWO_PROCESSES, WITH_WORKERS
from running import command, in_each_rank, long, needs_two_cores, run, write_spec
from stopping import checkpoints, start, stop_after_a_checkpoint
from timetrial.records.store import read_records

pytestmark = needs_two_cores

# Dropout, and a stop in a later epoch, so that the random state and the place in the data matter.
LONG = TINY_VIT | {
    "model_args": TINY_VIT["model_args"] | {"drop_path_rate": 0.3, "drop_rate": 0.1},
    "steps": 400,
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "settings"),
    [
        (ONE_THREAD | {"micro_batch": 4}, {}),
        long(TWO_PROCESSES, {}),  # test_sharding.py and test_time_to_quality.py resume two as well
        long(TWO_PROCESSES, WITH_WORKERS),
    ],
)
def test_a_run_killed_and_resumed_gives_the_losses_of_an_unbroken_one(target, settings):
    recipe = {"recipe": "mine", "recipe_settings": settings}
    unbroken = run(LONG, target, runs_dir="unbroken/runs", **recipe)
    spec = write_spec(LONG, target, checkpoint_minutes=1.2 / 60, **recipe)
    stop_after_a_checkpoint(spec, signal.SIGTERM, everyone=True)  # as Slurm does
    stop_after_a_checkpoint(spec, signal.SIGKILL, everyone=True)
    stop_after_a_checkpoint(spec, signal.SIGTERM, everyone=False)  # as `kill` does
    resumed = run(LONG, target, env=in_each_rank(SLOW_STEPS), **recipe)

    assert (unbroken.resumes, resumed.resumes) == (0, 3)
    assert resumed.losses.first == unbroken.losses.first
    assert resumed.losses.curve_losses == unbroken.losses.curve_losses
    assert (resumed.hashes, resumed.quality) == (unbroken.hashes, unbroken.quality)
    assert resumed.samples == 400 * 8
    clocks, seconds = resumed.clocks, resumed.losses.curve_seconds
    assert seconds == sorted(seconds)
    assert 400 * 0.02 <= seconds[-1] <= clocks.train + 1e-3  # every step's sleep is on the clock
    assert clocks.startup + clocks.warmup + clocks.train + clocks.evaluation <= clocks.total
    assert checkpoints() == {}


@pytest.mark.slow
def test_a_checkpoint_of_other_work_or_a_damaged_one_is_not_used():
    spec = write_spec(LONG, ONE_THREAD, checkpoint_minutes=0.5 / 60)
    stop_after_a_checkpoint(spec, signal.SIGINT, everyone=True)  # as Ctrl-C does
    (path,) = checkpoints()
    saved = path.read_bytes()
    other_tf32 = {"NVIDIA_TF32_OVERRIDE": "0"}
    assert (
        "other data, code or hardware" in command("timetrial", "run", spec, env=other_tf32).stdout
    )
    path.write_bytes(saved[:1000])
    assert "is damaged" in command("timetrial", "run", spec).stdout
    assert [record.resumes for record in read_records(Path("runs")).live] == [0, 0]


@pytest.mark.slow
def test_a_run_goes_on_where_its_data_no_longer_fits():
    spec = write_spec(LONG, ONE_THREAD, checkpoint_minutes=0.5 / 60)
    stop_after_a_checkpoint(spec, signal.SIGTERM, everyone=True)
    small_node = "from timetrial.measure.input import decoded\n"
    small_node += "wrap(decoded, 'usable_memory', lambda _: 1000)"
    record = run(LONG, ONE_THREAD, env=in_each_rank(small_node))
    assert (record.resumes, record.effective.data_in) == (1, "disk")


@pytest.mark.slow
def test_two_nodes_give_the_losses_of_one():
    one_node = run(TINY_VIT, ONE_THREAD, runs_dir="one/runs", **FP32)
    spec = write_spec(TINY_VIT, ONE_THREAD | {"nodes": 2}, **FP32)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        meeting = f"--rendezvous=127.0.0.1:{probe.getsockname()[1]}"
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    agents = [start(spec, meeting, f"--node-rank={rank}", env=loopback) for rank in (0, 1)]
    assert [agent.wait(300) for agent in agents] == [0, 0]
    (two_nodes,) = read_records(Path("runs")).live
    assert two_nodes.effective.processes == 2
    assert two_nodes.losses.first == pytest.approx(one_node.losses.first, abs=1e-4)
    assert two_nodes.hashes == one_node.hashes


@pytest.mark.slow
def test_two_nodes_are_never_run_as_one():
    spec = write_spec(TINY_VIT, ONE_THREAD | {"nodes": 2})
    assert "--node-rank and --rendezvous" in command("timetrial", "run", spec, ok=False).stdout
