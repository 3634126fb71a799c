"""The tasks and the named datasets that a study can refer to."""

import re
from functools import cache

import yaml
from pydantic import BaseModel

from timetrial.study.files import PACKAGE, PROJECT


class Mirror(BaseModel):
    url: str
    size: int
    sha256: str

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


class NamedDataset(BaseModel):
    """An entry of config/datasets.yaml."""

    annotations: list[str]
    description: str
    generator: str | None = None
    archives: list[list[Mirror]] = []
    bring: str | None = None  # how to get a dataset that needs a login
    ignore_label: int | None = None


@cache
def named_datasets() -> dict[str, NamedDataset]:
    entries = yaml.safe_load((PROJECT / "config" / "datasets.yaml").read_text(encoding="utf-8"))
    return {name: NamedDataset(**entry) for name, entry in entries.items()}


def task_annotations() -> dict[str, str]:
    """Each task, and the kind of annotation that it trains on."""
    return _task_constants("ANNOTATION")


def task_constant(task: str, name: str) -> str:
    return _task_constants(name)[task]


def is_fraction(metric: str) -> bool:
    """Fractions are better when higher; the other metrics, when lower."""
    return metric != "perplexity"


@cache
def _task_constants(name: str) -> dict[str, str]:
    """Task files are read as text, because importing one takes seconds and needs torch."""
    tasks = {}
    for path in sorted((PACKAGE / "tasks").glob("[a-z]*.py")):
        if found := re.search(rf'^{name} = "?(\w+)', path.read_text(encoding="utf-8"), re.M):
            tasks[path.stem.replace("_", "-")] = found[1]
    return tasks
