"""Study files and command-line overrides, read into checked settings."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from timetrial.common.errors import InputError, about
from timetrial.common.files import PROJECT, digest, shown
from timetrial.common.machine import this_machine
from timetrial.study.fields import validated
from timetrial.study.settings import Study, is_command
from timetrial.study.show import is_style_file
from timetrial.study.user_files import is_folder, is_local
from timetrial.study.yaml_files import read_yaml

DEFAULT_STUDY = Path("config", "config.yaml")
GPU_STUDY = Path("config", "gpu.yaml")
DEMONSTRATION = "00b3f9f67544"  # the digest of the default study's settings, as they are shipped

Keys = tuple[str, ...]


def default_study() -> Path:
    """The current study folder's config file, or else the one that comes with timetrial."""
    snakefile = Path("Snakefile")
    is_ours = snakefile.is_file() and b"timetrial" in snakefile.read_bytes()
    return DEFAULT_STUDY if is_ours and DEFAULT_STUDY.exists() else PROJECT / DEFAULT_STUDY


def _for_this_machine(default: Path, overrides: Mapping[str, Any]) -> Path:
    """With a GPU, the study for one replaces the demonstration, unless the user has used that."""
    is_untouched = digest(read_yaml(default)) == DEMONSTRATION and set(overrides) <= {"measure"}
    has_records = Path("results", "default", "runs").exists()
    if is_untouched and not has_records and this_machine().gpus:
        beside = default.with_name(GPU_STUDY.name)
        return beside if beside.exists() else PROJECT / GPU_STUDY
    return default


def load_study(
    files: Sequence[Path], overrides: Mapping[str, Any] | None = None, *, alone: bool = False
) -> Study:
    """Later files override earlier ones. With no file, this is the default study.

    `alone` makes the overrides the whole study, as a Snakemake module's `config` is.
    """
    if alone:
        files = []
    elif not files:
        with about(f"{shown(default_study())}: "):
            files = [_for_this_machine(default_study(), overrides or {})]
    settings: dict[str, Any] = {"name": files[0].stem if files else "default"}
    for file in files:
        with about(f"{shown(file)}: "):
            settings = _with_file(settings, read_yaml(file), file.parent)
    if overrides and "measure" in overrides and overrides["measure"] is None:
        raise InputError("measure: it is empty. Name workloads or targets, or write 'none'.")
    return validated(Study, _with_file(settings, overrides or {}, Path.cwd()))


def require_no_variable(key: str, path: Path) -> None:
    """Refuse a folder that would be made with a name such as `$SCRATCH`."""
    if not path.exists() and (unset := re.search(r"\$\{?([A-Za-z_]\w*)", str(path))):
        raise InputError(
            f"{key}: the variable {unset[1]} is not set. Set it, or write the path out."
        )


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


def _with_file(base: Mapping[str, Any], changes: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Add one file's settings. A command that it brings runs in that file's folder."""
    settings = _merged(base, _anchored(changes, folder))
    workloads = settings.get("workloads")
    if not isinstance(workloads, dict):  # validation will say so
        return settings
    for workload in workloads.values():
        if isinstance(workload, dict) and is_command(workload):
            workload.setdefault("folder", str(folder.resolve()))
    return settings


def _anchored(settings: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Make every path in the settings absolute, relative to the folder of their file."""

    def anchor(keys: Keys, typed: str) -> str:
        expanded = os.path.expanduser(os.path.expandvars(typed))  # noqa: PTH111 (never raises)
        path = folder / expanded
        # These links keep their own names: in a hub's cache, the file behind one has none, and
        # behind an environment's Python lies another Python.
        keeps_link = keys[-1] in ("weights", "model", "tokenizer", "python")
        if keys[-1] == "python" and "/" not in expanded and not path.exists():
            return expanded  # a program on PATH
        return str(path.parent.resolve() / path.name if keeps_link else path.resolve())

    return dict(with_paths(settings, anchor))


def with_paths(value: Any, change: Callable[[Keys, str], str], keys: Keys = ()) -> Any:
    """A study's settings, with every path in them changed."""
    if isinstance(value, Mapping):
        changed = {key: with_paths(each, change, (*keys, str(key))) for key, each in value.items()}
        if keys[:1] == ("workloads",) and isinstance(value.get("sweep"), Mapping):
            for key, values in value["sweep"].items():
                if f"{{{key}}}" in str(value.get("command")):  # a placeholder's values are text
                    changed["sweep"][key] = values
        return changed
    if isinstance(value, list) and keys == ("recipes",):
        return [with_paths(each, change, keys) for each in value]
    if isinstance(value, list) and keys[:3:2] == ("workloads", "sweep") and len(keys) == 4:
        return [with_paths(each, change, (*keys[:2], keys[3])) for each in value]
    if not isinstance(value, str):
        return value
    match keys:
        case ("data_dir",) | ("notebooks", _) | ("datasets" | "published", _, "path"):
            return change(keys, value)
        case ("show", "style") if is_style_file(value):
            return change(keys, value)
        case ("workloads", _, "folder") | ("recipes", _, "python") if value:
            return change(keys, value)
        case ("workloads", _, "weights") | ("workloads", _, "open", _, "weights"):
            return change(keys, value) if is_local(value) else value
        case ("workloads", _, "model" | "tokenizer") | ("workloads", _, "open", _, "model"):
            file, separator, function = value.rpartition(".py:")
            if separator:
                return f"{change(keys, file + '.py')}:{function}"
            return change(keys, value) if is_folder(value) else value
    return value


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        both_nested = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = _merged(merged[key], value) if both_nested else value
    return merged
