"""`timetrial compare --logs`. Only the logs from the sample data are real."""

import csv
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
