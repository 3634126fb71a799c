"""Read a file of settings as YAML 1.2, in which `1e-3` is a number and `no` is a word."""

import re
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

import yaml as pyyaml
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from timetrial.common.errors import InputError
from timetrial.common.files import shown

TEXT = "tag:yaml.org,2002:str"
BOOLEAN = "tag:yaml.org,2002:bool"
TIME = "tag:yaml.org,2002:timestamp"
NUMBERS = ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")
NAMED_BY = {  # the keys whose values are names, however much they look like numbers
    "name",
    "baseline",
    "baseline_recipe",
    "measure",
    "recipes",
    "workloads",
    "targets",
    "dataset",
    "expect",
    "gpu_type",
    "gpu_product",
    "partition",
    "path",
    "data_dir",
    "folder",
    "image_column",
    "label_column",
    "input",
    "output",
    "context",
    "prefix",
    "python",
    "revision",
}
YAML_1_1_BOOLEANS = re.compile("yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF")


def read_yaml(file: Path) -> dict[str, Any]:
    yaml = YAML(typ="safe", pure=True)
    try:
        document = yaml.compose(file.read_bytes())
        if not isinstance(document, MappingNode):
            raise InputError("holds no keys. Write settings as `key: value`.")
        _retag(document, ())
        return dict(yaml.constructor.construct_document(document))
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror}). Check the path.") from None
    except RecursionError:
        raise InputError("an anchor refers to itself. Remove that reference.") from None
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        if "'\\t'" in str(error.problem):
            raise InputError(f"line {line}: YAML allows no tab here. Use spaces.") from None
        raise InputError(f"line {line}: {error.problem}. Check indentation and brackets.") from None
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"a value cannot be read ({error}). Put it in quotation marks.") from None
    except YAMLError:
        raise InputError("is not UTF-8 text. Save it as UTF-8.") from None


def require_readable_by_snakemake(file: Path) -> None:
    """Snakemake parses a `--configfile` before any of our code runs, and fails on a false date."""
    try:
        pyyaml.safe_load(file.read_bytes())
    except (OSError, RecursionError, pyyaml.YAMLError):
        return  # `read_yaml` names these
    except ValueError as error:
        raise InputError(
            f"{shown(file)}: Snakemake takes a value such as 2024-13-45 for a date, and cannot "
            f"read it ({error}). Put that value in quotation marks."
        ) from None


def _retag(node: Node, keys: tuple[str, ...]) -> None:
    """Keep keys, and values such as `089`, as they were typed. Settings convert them as needed.

    Nothing knows the types of `model_args`, so there `yes` and `no` keep meaning true and false.
    """
    in_model_args = _is_in_model_args(keys)
    if isinstance(node, MappingNode):
        seen = set()
        if len(keys) == 2 and keys[0] == "workloads":
            _keep_arguments(node)
        for key, value in node.value:
            if (name := str(key.value)) != "<<":
                if name in seen:
                    line = key.start_mark.line + 1
                    raise InputError(f"line {line}: '{name}' appears twice. Remove or rename one.")
                key.tag = TEXT
                seen.add(name)
            _retag(value, (*keys, name))
    elif isinstance(node, SequenceNode):
        if "sweep" in keys:
            _require_no_thousands(node, keys)
        for item in node.value:
            _retag(item, keys)
    elif _stays_as_typed(node, keys):
        node.tag = TEXT
    elif in_model_args and YAML_1_1_BOOLEANS.fullmatch(node.value):
        is_quoted = cast(ScalarNode, node).style
        if not is_quoted:
            node.tag = BOOLEAN


def _require_no_thousands(values: SequenceNode, keys: tuple[str, ...]) -> None:
    """In [512, 1,024], YAML sees three values. [128,256] has no spaces at all, and means two."""
    neighbours = list(pairwise(values.value))
    tight = [(a, b) for a, b in neighbours if b.start_mark.index - a.end_mark.index == 1]
    for left, right in tight:
        typed = f"{left.value},{right.value}"
        is_only_one_digit = re.fullmatch(r"\d,\d{3}", typed) and len(tight) < len(neighbours)
        if is_only_one_digit or re.fullmatch(r"[1-9]\d{0,2},0\d\d", typed):
            raise InputError(
                f"{'.'.join(keys)}: in a list, {typed} is two values. Write "
                f"{left.value}{right.value}, or else put a space after the comma."
            )


def _keep_arguments(workload: MappingNode) -> None:
    """Keep the values that a command sweeps as they were typed, since they go to a program."""
    parts = {str(key.value): value for key, value in workload.value}
    if "command" not in parts or not isinstance(parts.get("sweep"), MappingNode):
        return
    for _, values in parts["sweep"].value:
        for value in values.value if isinstance(values, SequenceNode) else ():
            if isinstance(value, ScalarNode):
                value.tag = TEXT


def _stays_as_typed(node: Node, keys: tuple[str, ...]) -> bool:
    if node.tag == TIME or _is_for_a_program(keys):
        return True
    is_name = node.tag in NUMBERS and (keys[-1] in NAMED_BY or keys[:2] == ("show", "labels"))
    return not _is_in_model_args(keys) and (is_name or bool(re.fullmatch(r"0\d+", node.value)))


def _is_in_model_args(keys: tuple[str, ...]) -> bool:
    return any(key.partition(".")[0] == "model_args" for key in keys)


def _is_for_a_program(keys: tuple[str, ...]) -> bool:
    """Whether it is an argument or a variable, in which `1.10` and `true` are plain text."""
    match keys:
        case ("workloads", _, "command") | ("recipes", _, "env", _) | ("sweep_points", *_):
            return True
    return False
