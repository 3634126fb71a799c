"""Files that have to stay in step with the code."""

import json
import re
import tomllib

import pytest
import yaml

from timetrial.analysis.columns import COLUMNS, column_types
from timetrial.study.files import PROJECT
from timetrial.study.recipe import Recipe
from timetrial.study.record import Record
from timetrial.study.settings import Dataset, Study, Target
from timetrial.study.workload import Workload


def text(name):
    return (PROJECT / name).read_text(encoding="utf-8")


def test_the_conda_environment_pins_every_dependency_as_pip_does():
    pins = set(text("envs/constraints.txt").lower().replace("_", "-").splitlines())
    conda = yaml.safe_load(text("envs/environment.yaml"))["dependencies"][-1]["pip"]
    needed = tomllib.loads(text("pyproject.toml"))["project"]["dependencies"]
    assert set(conda) <= pins
    assert [pin.partition("==")[0] for pin in conda] == [re.match(r"[\w-]+", n)[0] for n in needed]


@pytest.mark.parametrize(
    ("page", "names"),
    [
        (
            "config/README.md",
            [k for m in (Study, Workload, Target, Dataset) for k in m.model_fields],
        ),
        ("docs/results.md", [column for table in COLUMNS for column in column_types(table)]),
        ("docs/recipes.md", list(Recipe.model_fields)),
        ("docs/records.md", list(Record.model_fields)),
    ],
)
def test_every_key_and_column_is_documented(page, names):
    assert [name for name in names if f"`{name}`" not in text(page)] == []


def test_notebooks_are_stored_without_outputs():
    notebooks = [json.loads(text(path)) for path in (PROJECT / "notebooks").glob("*.ipynb")]
    assert notebooks
    assert not any(cell.get("outputs") for notebook in notebooks for cell in notebook["cells"])
