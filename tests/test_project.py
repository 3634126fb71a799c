"""Files that have to stay in step with the code."""

import json
import re
import tomllib

import jsonschema
import pytest
import yaml

from timetrial.analysis.columns import COLUMNS, column_types
from timetrial.commands import comparison
from timetrial.common.files import PROJECT
from timetrial.data.recognition import layouts
from timetrial.records.format import Record
from timetrial.study.command import Command
from timetrial.study.job import Job
from timetrial.study.recipe import Recipe
from timetrial.study.schema import schema
from timetrial.study.settings import Dataset, Study, Target
from timetrial.study.show import Show
from timetrial.study.workload import Lora, Workload
from timetrial.study.yaml_files import read_yaml


def text(name):
    return (PROJECT / name).read_text(encoding="utf-8")


def test_the_conda_environment_pins_every_dependency_as_pip_does():
    pins = set(text("envs/constraints.txt").lower().replace("_", "-").splitlines())
    conda = yaml.safe_load(text("envs/environment.yaml"))["dependencies"][-1]["pip"]
    needed = tomllib.loads(text("pyproject.toml"))["project"]["dependencies"]
    assert set(conda) <= pins
    assert [pin.partition("==")[0] for pin in conda] == [re.match(r"[\w.-]+", n)[0] for n in needed]


@pytest.mark.parametrize(
    ("page", "names"),
    [
        (
            "config/README.md",
            [
                k
                for m in (Study, Workload, Lora, Target, Command, Dataset, Show, Recipe, Job)
                for k in m.model_fields
            ],
        ),
        (
            "docs/reference/results.md",
            [column for table in COLUMNS for column in column_types(table)],
        ),
        ("docs/reference/results.md", comparison.COLUMNS.split()),
        ("docs/reference/data-and-models.md", list(layouts())),
        ("docs/reference/records.md", list(Record.model_fields)),
    ],
)
def test_every_key_and_column_is_documented(page, names):
    assert [name for name in names if f"`{name}`" not in text(page)] == []


def test_notebooks_are_stored_without_outputs():
    notebooks = [json.loads(text(path)) for path in (PROJECT / "notebooks").glob("*.ipynb")]
    assert notebooks
    assert not any(cell.get("outputs") for notebook in notebooks for cell in notebook["cells"])


def test_the_schema_is_current_and_describes_every_key():
    assert json.loads(text("config/study.schema.json")) == schema()
    assert all("description" in key for key in schema()["properties"].values())
    for name in ("Workload", "Command", "Target", "Dataset", "Show", "Recipe"):
        assert all("description" in key for key in schema()["$defs"][name]["properties"].values())


@pytest.mark.parametrize(
    "name", sorted({path.stem for path in PROJECT.glob("config/*.yaml")} - {"datasets"})
)
def test_the_schema_passes_our_studies_and_catches_mistakes(name):
    study = read_yaml(PROJECT / f"config/{name}.yaml")
    jsonschema.validate(study | {"recipes": ["stock", {"mine": {"precision": "bf16"}}]}, schema())
    for mistake in ({"repeat": 2}, {"targets": {"t": {"device": "gpu"}}}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(study | mistake, schema())


def test_every_link_in_the_manual_leads_somewhere():
    for page in [
        PROJECT / "README.md",
        PROJECT / "CHANGELOG.md",
        *PROJECT.glob("docs/**/*.md"),
        *PROJECT.glob("config/**/*.md"),
    ]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text(page)):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            headings = re.findall(r"^#+ (.*)", text(target), re.M) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
            assert not anchor or anchor in anchors, (page, anchor)
