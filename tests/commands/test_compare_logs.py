"""`timetrial compare --logs`. Only the logs from the sample data are real."""

import csv
import gzip
import tracemalloc
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from made_up import save
from running import command
from timetrial.commands.compare_logs import compare_logs
from timetrial.common.errors import InputError

SECONDS = r"step (?P<step>\S+) at (?P<seconds>\S+)"
NOON = datetime(2026, 1, 31, 12)
FORMS = {
    SECONDS: lambda step, pace: f"step {step} at {step * pace + 7}",
    r"(?P<step>[\d,]+): (?P<milliseconds>[\d,]+)": lambda n, pace: f"{n:,}: {n * pace * 1000:,.0f}",
    r"it (?P<step>\d+), (?P<step_milliseconds>\S+)ms": lambda n, pace: f"it {n}, {pace * 1000}ms",
    r"(?P<time>.*) - (?P<step>\d+)": lambda n, pace: f"{NOON + timedelta(seconds=n * pace)} - {n}",
    r"(?P<step>\d+) after (?P<time>.*)": lambda n, pace: (
        f"{n} after {timedelta(0, 86e3 + n * pace)}"
    ),
    r"(?P<step>\d+) in (?P<time>.*)": lambda n, pace: (
        f"{n} in 2d 3h {n * pace // 60:.0f}m {n * pace % 60}s"
    ),
    r"\[(?P<time>\S+)\] (?P<step>\d+)": lambda n, pace: (  # it passes midnight
        f"\x1b[1m[{NOON + timedelta(hours=11.99, seconds=n * pace):%H:%M:%S,%f}]\x1b[0m {n}"
    ),
}


def write_logs(side, paces, line=FORMS[SECONDS], steps=range(0, 2001, 100)):
    for number, pace in enumerate(paces):
        save(f"{side}/{number}.log", "\n".join(["a header", *(line(n, pace) for n in steps)]))


def compared(progress=SECONDS, tag=None, warmup=0, steps=None):
    return compare_logs(["old", "new"], progress, tag, warmup, steps)


def test_the_real_logs_differ_surely_but_within_the_margin(samples):
    logs = [samples / "gpu_logs" / side for side in ("baseline", "fp8")]
    pattern = r"step:(?P<step>\d+).* train_time:(?P<milliseconds>\d+)ms"
    words = ["--csv", "out.csv", "--logs", *logs, "--progress", pattern, "--fail-if-slower", "1%"]
    output = command("timetrial", "compare", *words, "--config", "margin=0.05").stdout
    assert "fp8 trains 1.013× as fast as baseline" in output
    assert "it is surely faster, but they are equivalent within 5%" in " ".join(output.split())
    assert "cannot vouch for the hardware" in output
    (row,) = csv.DictReader(Path("out.csv").read_text().splitlines())
    assert (row["repeats"], row["baseline_repeats"], row["steps"]) == ("13", "13", "1390")
    assert [round(float(row[key]), 3) for key in ("baseline_seconds", "seconds")] == [
        80.729,
        79.685,
    ]
    assert [path.name for path in Path().iterdir()] == ["out.csv"]
    slower = ["--logs", *reversed(logs), "--progress", pattern, "--fail-if-slower", "1%"]
    assert command("timetrial", "compare", *slower, ok=False).returncode == 3


@pytest.mark.parametrize("pattern", FORMS)
def test_each_kind_of_time_gives_the_pace(pattern):
    write_logs("old", [0.25, 0.4], FORMS[pattern])
    write_logs("new", [0.125, 0.2], FORMS[pattern], range(0, 2001, 250))
    old, new = compared(pattern).sides
    assert sorted(old.speeds) == pytest.approx([2.5, 4])
    assert new.ratio.value == pytest.approx(2)


def test_one_file_gives_no_interval_and_copies_count_once():
    write_logs("old", [0.2, 0.2, 0.2])
    write_logs("new", [0.1, 0.11])
    save("new/README", "These are the new runs.")
    found = compared()
    assert found.sides[1].ratio.low is None
    assert found.notes == [
        "2 files of old repeated another, and counted once",
        "left out, since they show no steps: new/README",
    ]


def test_runs_of_a_changing_pace_are_compared_over_the_same_steps():
    def slowing(step, pace):
        return f"step {step} at {pace * step**2}"

    write_logs("old", [1e-4], slowing)
    write_logs("new", [1e-4], slowing, range(0, 1001, 100))
    found = compared()
    assert (found.sides[1].ratio.value, found.steps) == (1, 1000)
    assert "every run is cut at step 1,000, where new/0.log ends" in found.notes
    assert compared(warmup=10, steps=200).sides[0].seconds == pytest.approx(9 - 1)


def test_a_long_pause_and_parallel_files_are_doubts():
    pattern = r"(?P<time>.*) - (?P<step>\d+)"
    write_logs("old", [0.1, 0.11], FORMS[pattern])
    write_logs(
        "new", [0.1], lambda n, pace: f"{NOON + timedelta(0, n * pace + n // 1500 * 99)} - {n}"
    )
    kinds = [doubt.kind for doubt in compared(pattern).sides[1].doubts]
    assert kinds == ["long pauses", "overlapping runs", "unchecked logs"]


def test_event_files_are_timed_by_their_most_frequent_tag():
    for day, (side, pace) in enumerate([("old", 0.3), ("old", 0.31), ("new", 0.1), ("new", 0.11)]):
        writer = EventFileWriter(f"{side}/run{day}")
        for step in range(1, 102):
            values = {"loss": step} | ({"accuracy": step // 50} if step % 50 == 0 else {})
            for tag, count in values.items():
                summary = Summary(value=[Summary.Value(tag=tag, simple_value=1)])
                when = 1e9 + day * 86400 + step * pace
                writer.add_event(Event(wall_time=when, step=count, summary=summary))
        writer.close()
    found = compared(None)
    assert (found.steps, found.sides[0].seconds) == (100, pytest.approx(30.5))
    assert found.sides[1].ratio.value == pytest.approx((0.3 * 0.31 / 0.1 / 0.11) ** 0.5)
    assert compared(None, "accuracy").steps == 1
    with pytest.raises(InputError, match="Did you mean 'loss'"):
        compared(None, "los")


CLOCKS = {
    SECONDS: lambda seconds: seconds,
    SECONDS.replace("seconds", "time").replace(r"\S+)", ".+)"): lambda s: timedelta(0, s),
    r"step (?P<step>\d+) at (?P<time>.+)": lambda seconds: NOON + timedelta(0, seconds),
    r"step (?P<step>\d+) at .* (?P<time>.+)": lambda seconds: NOON + timedelta(0, seconds),
}


@pytest.mark.parametrize("pattern", CLOCKS)
@pytest.mark.parametrize("checkpoint", [1000, 900, 800, 500])
@pytest.mark.parametrize("is_reset", [True, False])
@pytest.mark.parametrize("pace", [2, 50])
def test_a_resumed_run_has_the_pace_of_an_unbroken_one(pattern, checkpoint, is_reset, pace):
    def lines(steps, start):
        return [f"step {n} at {CLOCKS[pattern](start + n * pace)}" for n in steps]

    save("old/run.log", "\n".join(lines(range(100, 2001, 100), 0)))
    before = lines(range(100, 1001, 100), 0)
    clock = 0 if is_reset else 1000 * pace + 3000 * pace
    after = lines(range(checkpoint + 100, 2001, 100), clock - checkpoint * pace)
    save("new/run.log", "\n".join(before + after))
    found = compared(pattern)
    assert (found.sides[1].ratio.value, found.steps) == (pytest.approx(1), 1900)
    assert found.notes == ["resumed, and timed without the stop: new/run.log"]


@pytest.mark.parametrize("epoch", [r"\[(?P<epoch>\d+)\]", ""])
def test_steps_that_start_again_in_each_epoch_are_counted_on(epoch):
    for side, pace in {"old": 0.5, "new": 0.25}.items():
        steps = [(e, n) for e in range(4) for n in range(50, 230, 50)]
        lines = [f"[{e}][{n:3}/230] {(230 * e + n) * pace}" for e, n in steps]
        save(f"{side}/run.log", "\n".join(lines))
    old, new = compared(epoch + r"\[ *(?P<step>\d+)/230\] (?P<seconds>\S+)").sides
    assert (old.speeds, new.speeds) == ([2], [4])


@pytest.mark.parametrize("end", [10, 3000])
def test_the_ends_of_epochs_whose_steps_start_at_zero_are_timed(end):
    for side, seconds in {"old": 0, "new": end}.items():
        lines = (
            f"{e}: step {n} at {e * (100 + seconds) + n}" for e in range(4) for n in range(100)
        )
        save(f"{side}/run.log", "\n".join(lines))
    old, new = compared(r"(?P<epoch>\d+): " + SECONDS).sides
    assert (old.seconds, new.seconds) == (399, 399 + 3 * end)


def test_a_run_that_crashed_is_left_out_and_a_side_that_did_cannot_pass():
    def slowing(step, pace):
        return f"step {step} at {step * pace + max(0, step - 200) * 0.03}"

    write_logs("old", [0.1, 0.101])
    write_logs("new", [0.1, 0.101], slowing)
    save("new/crashed.log", "\n".join(slowing(step, 0.1) for step in (0, 100, 200)))
    found = compared()
    assert found.sides[1].ratio.value == pytest.approx(200 / 254, rel=0.01)
    assert found.notes == ["left out, since they hold too few steps: new/crashed.log (0 to 200)"]
    write_logs("new", [0.1, 0.101], slowing, steps=(0, 100, 200))
    words = ["--logs", "old", "new", "--progress", SECONDS, "--fail-if-slower=50%"]
    assert command("timetrial", "compare", *words, ok=False).returncode == 4


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_packed_log_is_read_in_little_memory(encoding):
    write_logs("old", [0.2], steps=(0, 50_000))
    lines = "".join(f"step {n} at {n / 10}\r\n" for n in range(50_001))
    save("new/run.log.gz", gzip.compress(("█" * 10**7 + "\r" + lines).encode(encoding), 1))
    tracemalloc.start()
    found = compared()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (found.sides[1].ratio.value, peak < 5e6) == (pytest.approx(2), True)
    save("new/run.log.gz", Path("new/run.log.gz").read_bytes()[:-99])
    with pytest.raises(InputError, match="not a whole gzip file"):
        compared()


def write_events(folder, points, suffix=""):
    writer = EventFileWriter(folder, filename_suffix=suffix)
    for step, seconds in points:
        summary = Summary(value=[Summary.Value(tag="train/epoch", simple_value=1)])
        writer.add_event(Event(wall_time=1e9 + seconds, step=step, summary=summary))
    writer.close()


@pytest.mark.parametrize("checkpoint", [40, 50])
def test_event_files_of_a_resume_are_one_run_and_a_final_evaluation_is_not_timed(checkpoint):
    write_events("old", [*((n, 2 * n) for n in range(1, 101)), (100, 220)])
    write_events("new", [(n, n) for n in range(1, 51)], "a")
    write_events("new", [(n, 400 + n) for n in range(checkpoint + 1, 101)] + [(100, 520)], "b")
    found = compared(None)
    assert (found.sides[0].speeds, found.sides[1].speeds, found.steps) == ([0.5], [1], 99)


@pytest.mark.parametrize(
    ("text", "pattern", "message"),
    [
        ("step 1 at 1", r"iter (?P<step>\d+) (?P<seconds>\d+)", "no line of old matches"),
        ("step 1 at 1", r"step (\d+)", "name a group 'step', and one for the time"),
        ("step 1 at 1", r"step (", "Write a regular expression"),
        ("step 1 at 1", None, "has no TensorBoard event file"),
        ("step 1 at 1", SECONDS, "no file of new has the times of two steps"),
        ("step 1 at 2\nstep 2 at 1", SECONDS, "line 2: the time runs backwards"),
        ("step 1 at 1\nstep 2 at 1,5", SECONDS, "line 2: '2' and '1,5' are not a step and"),
        ("step 1 at 1\nstep 2 at 2\nstep 3 at 3\nstep 1 at 4", SECONDS, "line 4: the step falls"),
        ("step 3000 at 1\nstep 3001 at 2", SECONDS, "the runs share no steps"),
    ],
)
def test_what_cannot_be_read_is_named(text, pattern, message):
    write_logs("old", [0.1])
    save("new/run.log", text)
    with pytest.raises(InputError, match=message):
        compared(pattern)
