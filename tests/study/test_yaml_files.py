"""Study files are YAML 1.2, and those that the first release read as YAML 1.1 read the same."""

from pathlib import Path

import pytest

from made_up import save
from timetrial.common.errors import InputError
from timetrial.study.loading import load_study


def study(top="", workload="", target=""):
    work = "task: classification, model: resnet18, dataset: digits"
    text = f"{top}\nworkloads: {{w: {{{work}, {workload}}}}}\n"
    text += f"targets: {{t: {{device: cpu, {target}}}}}"
    return load_study([Path(save("s.yaml", text))])


def test_yes_and_no_still_switch_settings():
    read = study("forecast: off\nprobes: no", "flip: No, model_args: {a: yes, b: [off, 'no']}")
    assert (read.forecast, read.probes, read.workloads["w"].flip) == (None, False, False)
    assert read.workloads["w"].model_args == {"a": True, "b": [False, "no"]}


@pytest.mark.parametrize("name", ["no", "089", "007"])
def test_a_name_stays_as_typed(name):
    assert study(f"name: {name}").name == name


@pytest.mark.parametrize(("typed", "steps"), [("010", 10), ("1_000", 1000), ("1e3", 1000)])
def test_numbers_are_decimal(typed, steps):
    assert study(workload=f"steps: {typed}").workloads["w"].steps == steps


@pytest.mark.parametrize(("typed", "hours"), [("12:00:00", 12), ("2-01:30:00", 49.5), ("0.5", 0.5)])
def test_hours_can_be_written_as_for_slurm(typed, hours):
    assert study(target=f"hours: {typed}").targets["t"].hours == hours


def test_anchors_and_merges_are_followed():
    text = """
workloads:
  a: &a {task: classification, model: resnet18, dataset: digits, steps: 5}
  2.10: {<<: *a, steps: 7}
"""
    workloads = load_study([Path(save("s.yaml", text))]).workloads
    assert {name: each.steps for name, each in workloads.items()} == {"a": 5, "2.10": 7}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target": "hours: 1:30"}, "'1:30' is not a clear time"),
        ({"top": "show: &a {labels: *a}"}, "an anchor refers to itself"),
        ({"top": "show:\n\tsamples: false"}, "line 2: YAML allows no tab"),
    ],
)
def test_what_cannot_be_read_is_explained(settings, message):
    with pytest.raises(InputError, match=message):
        study(**settings)
