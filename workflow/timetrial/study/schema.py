"""The JSON schema for editors: `python -m timetrial.study.schema > config/study.schema.json`."""

import ast
import inspect
import json
from itertools import pairwise
from typing import Any

from timetrial.study.datasets import named_datasets
from timetrial.study.fields import Settings
from timetrial.study.recipe import BUILT_IN
from timetrial.study.settings import Study
from timetrial.study.tasks import TASKS

SWEEP = {
    "description": "Keys to vary, or a command's placeholders, each with its values.",
    "type": "object",
    "minProperties": 1,
    "additionalProperties": {"type": "array", "minItems": 1},
}


def schema() -> dict[str, Any]:
    study = Study.model_json_schema()
    models = {"Study": study, **study["$defs"]}
    described = _descriptions(Settings, {})
    for name, model in models.items():
        for key, field in model.get("properties", {}).items():
            model["additionalProperties"] = False
            field.pop("title", None)
            if description := described.get(name, {}).get(key):
                field["description"] = description
    for (name, key), forms in _short_forms().items():
        field = models[name]["properties"][key]
        about = {word: field.pop(word) for word in ("description", "default") if word in field}
        models[name]["properties"][key] = {"anyOf": [field, *forms], **about}
    workload = models["Workload"]["properties"]
    workload["task"]["enum"] = list(TASKS)
    workload["dataset"]["examples"] = list(named_datasets())
    for name in ("Workload", "Command"):
        models[name]["properties"]["sweep"] = SWEEP
        # A sweep may supply a key that is otherwise required.
        required = models[name].pop("required")
        models[name]["anyOf"] = [{"required": required}, {"required": ["sweep"]}]
    study["properties"]["workloads"]["additionalProperties"] = {
        "anyOf": [{"$ref": "#/$defs/Workload"}, {"$ref": "#/$defs/Command"}]
    }
    study["required"].remove("name")
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **study}


def _descriptions(model: type[Settings], inherited: dict[str, str]) -> dict[str, dict[str, str]]:
    """The docstring of each key, for this class and its subclasses by name.

    pydantic can find them too, but it would then do so in every process that imports the settings.
    """
    (definition,) = ast.parse(inspect.getsource(model)).body
    assert isinstance(definition, ast.ClassDef)
    own = dict(inherited)
    for statements in pairwise(definition.body):
        match statements:
            case ast.AnnAssign(ast.Name(key)), ast.Expr(ast.Constant(str(text))):
                own[key] = inspect.cleandoc(text)
    found = {model.__name__: own}
    for subclass in model.__subclasses__():
        found |= _descriptions(subclass, own)
    return found


def _short_forms() -> dict[tuple[str, str], list[dict[str, Any]]]:
    """What the validators accept besides each key's own type."""
    text = {"type": "string"}
    recipe = {"anyOf": [{"$ref": "#/$defs/Recipe"}, {"type": "null"}]}
    recipes = {"type": "object", "additionalProperties": recipe}
    named = {"anyOf": [{"enum": list(BUILT_IN)}, recipes]}
    return {
        ("Study", "targets"): [{"const": "auto"}],
        ("Study", "recipes"): [text, recipes, {"type": "array", "items": named}],
        ("Study", "forecast"): [{"enum": ["none", False, 0]}],
        ("Study", "measure"): [text],
        ("Workload", "image_size"): [{"type": "integer", "minimum": 1}],
        ("Command", "command"): [{"type": "array"}],
        ("Command", "samples_per_step"): [text],
        ("Command", "steps"): [text],
        ("Command", "warmup_steps"): [text],
        ("Recipe", "env"): [{"additionalProperties": {"type": ["string", "number", "boolean"]}}],
        ("Dataset", "label_files"): [text],
        ("Dataset", "mask_colours"): [{"additionalProperties": {"type": ["string", "array"]}}],
        ("Show", "workloads"): [text],
        ("Show", "targets"): [text],
    }


if __name__ == "__main__":
    print(json.dumps(schema(), indent=1, ensure_ascii=False))
