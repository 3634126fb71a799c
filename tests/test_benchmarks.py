"""The benchmarks still run. What they measure is not tested."""

import re

import pytest

from running import command
from timetrial.common.files import PROJECT


@pytest.mark.slow
def test_the_training_benchmark_runs_every_contestant():
    words = ["training", "overhead", "hook", "--models", "vit", "--rounds", "2", "--device", "cpu"]
    output = command("python", "-m", "benchmarks", *words, cwd=PROJECT).stdout
    figures = r"( \| [\d,.]+){3}( \| [\d.]+× \(.*?\)){2}"
    assert re.search(rf"^\| vit{figures} \| (default|fused)", output, re.M)
    assert re.search(r"^\| vit \| [\d.]+% \|", output, re.M)
    assert re.search(r"^\| vit \| [\d.]+ ms \|", output, re.M)
    assert re.search(r"^\| [\d.]+ µs \| [\d.]+ µs \|", output, re.M)
