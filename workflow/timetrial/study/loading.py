"""Study files and command-line overrides, read into checked settings."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from timetrial.study.errors import InputError, about
from timetrial.study.fields import validated
from timetrial.study.files import PROJECT
from timetrial.study.own_files import is_local
from timetrial.study.settings import Study

DEFAULT_STUDY = Path("config", "config.yaml")

Keys = tuple[str, ...]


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


def default_study() -> Path:
    """That of the clone or the study folder that this is; anywhere else, the one that ships."""
    snakefile = Path("Snakefile")
    is_ours = snakefile.is_file() and b"timetrial" in snakefile.read_bytes()
    return DEFAULT_STUDY if is_ours and DEFAULT_STUDY.exists() else PROJECT / DEFAULT_STUDY


def load_study(
    files: Sequence[Path], overrides: Mapping[str, Any] | None = None, *, alone: bool = False
) -> Study:
    """Later files override earlier ones. With no file, this is the default study.

    `alone` makes the overrides the whole study, as a Snakemake module's `config` is.
    """
    files = [] if alone else files or [default_study()]
    settings: dict[str, Any] = {"name": files[0].stem if files else "default"}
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
        if "'\\t'" in str(error.problem):
            raise InputError(f"line {line}: YAML allows no tab here. Use spaces.") from None
        raise InputError(f"line {line}: {error.problem}. Check indentation and brackets.") from None
    except yaml.YAMLError:
        raise InputError("is not UTF-8 text. Save it as UTF-8.") from None
    if not isinstance(settings, dict):
        raise InputError("holds no keys. Write settings as `key: value`.")
    return settings


def _anchored(settings: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Paths made absolute, starting from the folder of the file that gives them."""

    def anchor(keys: Keys, typed: str) -> str:
        expanded = os.path.expanduser(os.path.expandvars(typed))  # noqa: PTH111 (never raises)
        path = folder / expanded
        # A link to weights keeps its own name: in a hub's cache, the file behind it has none.
        return str(path.parent.resolve() / path.name if keys[0] == "workloads" else path.resolve())

    return dict(with_paths(settings, anchor))


def with_paths(value: Any, change: Callable[[Keys, str], str], keys: Keys = ()) -> Any:
    """A study's settings, with every path in them changed."""
    if isinstance(value, Mapping):
        return {key: with_paths(each, change, (*keys, str(key))) for key, each in value.items()}
    if not isinstance(value, str):
        return value
    match keys:
        case ("data_dir",) | ("notebooks", _) | ("datasets" | "published", _, "path"):
            return change(keys, value)
        case ("workloads", _, "weights") | ("workloads", _, "open", _, "weights"):
            return change(keys, value) if is_local(value) else value
        case ("workloads", _, "model") | ("workloads", _, "open", _, "model"):
            file, separator, function = value.rpartition(".py:")
            return f"{change(keys, file + '.py')}:{function}" if separator else value
    return value


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        both_nested = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = _merged(merged[key], value) if both_nested else value
    return merged
