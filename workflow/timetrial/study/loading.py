"""Study files and command-line overrides, read into checked settings."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from timetrial.study.errors import InputError, about
from timetrial.study.fields import validated
from timetrial.study.files import PROJECT
from timetrial.study.settings import Study

DEFAULT_STUDY = PROJECT / "config" / "config.yaml"


class _Loader(yaml.SafeLoader):
    """YAML in which `1e-3` is a number, keys stay text, and a repeated key is an error."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                key.tag = "tag:yaml.org,2002:str"
                if key.value in seen:
                    raise InputError(
                        f"line {key.start_mark.line + 1}: '{key.value}' appears twice. "
                        "Remove or rename one."
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)


def load_study(files: Sequence[Path], overrides: Mapping[str, Any] | None = None) -> Study:
    """Later files override earlier ones. With no file, this is the default study."""
    files = files or [DEFAULT_STUDY]
    settings: dict[str, Any] = {"name": files[0].stem}
    for file in files:
        with about(f"{shown(file)}: "):
            settings = _merged(settings, _anchored(read_yaml(file), file.parent))
    if overrides and "measure" in overrides and overrides["measure"] is None:
        raise InputError("measure: it is empty. Name workloads or targets, or write 'none'.")
    return validated(Study, _merged(settings, _anchored(overrides or {}, Path.cwd())))


def parsed_overrides(settings: Sequence[str]) -> dict[str, Any]:
    """KEY=VALUE settings, read as Snakemake reads its `--config`."""
    overrides: dict[str, Any] = {}
    for setting in settings:
        key, _, value = setting.partition("=")
        try:
            overrides = _merged(overrides, {key: yaml.load(value, yaml.BaseLoader)})
        except yaml.YAMLError:
            raise InputError(f"--config {setting}: the value is not valid YAML.") from None
    return overrides


def shown(path: Path) -> str:
    """A path as short as the user would type it."""
    path = path.absolute()
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def read_yaml(file: Path) -> dict[str, Any]:
    try:
        settings = yaml.load(file.read_bytes(), _Loader)
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror}). Check the path.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise InputError(f"line {line}: {error.problem}. Check indentation and brackets.") from None
    except yaml.YAMLError:
        raise InputError("is not UTF-8 text. Save it as UTF-8.") from None
    if not isinstance(settings, dict):
        raise InputError("holds no keys. Write settings as `key: value`.")
    return settings


def _anchored(settings: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Paths made absolute, starting from the folder of the file that gives them."""

    def anchor(owner: Any, key: str) -> Any:
        if not isinstance(owner, Mapping) or not isinstance(owner.get(key), str):
            return owner
        typed = os.path.expanduser(os.path.expandvars(owner[key]))  # noqa: PTH111 (never raises)
        return {**owner, key: (folder / typed).resolve()}

    anchored = dict(anchor(settings, "data_dir"))
    for key in ("datasets", "published"):
        if isinstance(entries := anchored.get(key), Mapping):
            anchored[key] = {name: anchor(entry, "path") for name, entry in entries.items()}
    return anchored


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        both_nested = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = _merged(merged[key], value) if both_nested else value
    return merged
