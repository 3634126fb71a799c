"""The JSON schema for editors: `python -m timetrial.study.schema > config/study.schema.json`."""

import json
import re
from typing import Any

from timetrial.study.catalog import named_datasets, task_annotations
from timetrial.study.files import PROJECT
from timetrial.study.recipe import BUILT_IN
from timetrial.study.settings import Study

# Each key is described once, in the manual: on this page, under this heading.
MANUAL = {
    "Study": ("config/README.md", "The study"),
    "Workload": ("config/README.md", "A workload"),
    "Target": ("config/README.md", "A target"),
    "Dataset": ("config/README.md", "A dataset"),
    "Show": ("config/README.md", "What is shown"),
    "Recipe": ("docs/recipes.md", "Keys and rules"),
}


def schema() -> dict[str, Any]:
    study = Study.model_json_schema()
    models = {"Study": study, **study["$defs"]}
    for name, model in models.items():
        meanings = _meanings(*MANUAL[name]) if name in MANUAL else {}
        for key, field in model.get("properties", {}).items():
            model["additionalProperties"] = False
            field.pop("title", None)
            field |= {"description": meanings[key]} if key in meanings else {}
    for (name, key), forms in _short_forms().items():
        field = models[name]["properties"][key]
        about = {word: field.pop(word) for word in ("description", "default") if word in field}
        models[name]["properties"][key] = {"anyOf": [field, *forms], **about}
    workload = models["Workload"]["properties"]
    workload["task"]["enum"], workload["dataset"]["examples"] = (
        list(task_annotations()),
        list(named_datasets()),
    )
    study["required"].remove("name")
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **study}


def _short_forms() -> dict[tuple[str, str], list[dict[str, Any]]]:
    """What the validators accept besides each key's own type."""
    text, recipe = {"type": "string"}, {"anyOf": [{"$ref": "#/$defs/Recipe"}, {"type": "null"}]}
    recipes = {"type": "object", "additionalProperties": recipe}
    named = {"anyOf": [{"enum": list(BUILT_IN)}, recipes]}
    return {
        ("Study", "targets"): [{"const": "auto"}],
        ("Study", "recipes"): [text, recipes, {"type": "array", "items": named}],
        ("Study", "forecast"): [{"enum": ["none", False, 0]}],
        ("Study", "measure"): [text],
        ("Workload", "image_size"): [{"type": "integer", "minimum": 1}],
        ("Dataset", "label_files"): [text],
        ("Dataset", "mask_colours"): [{"additionalProperties": {"type": ["string", "array"]}}],
        ("Show", "workloads"): [text],
        ("Show", "targets"): [text],
    }


def _meanings(page: str, heading: str) -> dict[str, str]:
    section = (PROJECT / page).read_text(encoding="utf-8").split(f"## {heading}\n")[1]
    meanings, column = {}, None
    for line in section.split("\n## ")[0].splitlines():
        cells = [cell.strip() for cell in line.strip("|").split("|")]
        if not line.startswith("|") or cells[0] == "key":
            column = cells.index("meaning") if cells[0] == "key" else None
        elif column and cells[0].startswith("`"):
            meanings[cells[0].strip("`")] = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", cells[column])
    return meanings


if __name__ == "__main__":
    print(json.dumps(schema(), indent=1, ensure_ascii=False))
