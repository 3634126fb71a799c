"""Study files are YAML 1.2, and those that the first release read as YAML 1.1 read the same."""

from pathlib import Path

import pytest
from typer.testing import CliRunner

from made_up import save
from running import snakemake
from timetrial.commands.cli import app
from timetrial.common.errors import InputError
from timetrial.common.files import PROJECT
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


@pytest.mark.parametrize("name", ["no", "089", "007", "2024.10", "2024-13-45", "1e3", "1_000"])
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
        ({"top": "baseline: 2.10\nrecipes: [2.10]"}, "unknown recipe '2.10'"),
        ({"top": "repeats: !!int many"}, "a value cannot be read"),
        ({"top": "show: &a {labels: *a}"}, "an anchor refers to itself"),
        ({"top": "show:\n\tsamples: false"}, "line 2: YAML allows no tab"),
    ],
)
def test_what_cannot_be_read_is_explained(settings, message):
    with pytest.raises(InputError, match=message):
        study(**settings)


def test_gpu_is_told_to_be_cuda():
    save("s.yaml", "targets: {t: {device: GPU}}")
    with pytest.raises(InputError, match="Did you mean 'cuda'"):
        load_study([PROJECT / "config/config.yaml", Path("s.yaml")])


@pytest.mark.slow
def test_snakemake_hands_on_names_and_times_as_they_were_typed():
    text = """
name: 2024.10
baseline: 2.10
data_dir: $NOT_SET/data
workloads: {w: {task: classification, model: resnet18, dataset: digits, steps: 010}}
targets: {2.1: {device: cpu, hours: 12:00:00}, 2.10: {device: cpu, threads: 1}}
"""
    words = "--configfile", save("s.yaml", text)
    assert "the variable NOT_SET is not set" in snakemake("-n", *words, ok=False).stdout
    snakemake("results/2024.10/tables/labels.csv", *words, "--config", "measure=none", "-n")


@pytest.mark.parametrize("name", ["check", "status"])
def test_a_false_date_that_snakemake_cannot_read_is_explained(name):
    study("name: 2024-13-45")
    result = CliRunner().invoke(app, [name, "--configfile", "s.yaml"])
    assert isinstance(result.exception, InputError)
    assert "(month must be in 1..12). Put that value in quotation marks" in str(result.exception)
