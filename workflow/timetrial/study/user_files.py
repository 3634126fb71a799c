"""The user's own files in a workload: a model as `file.py:function`, and local weights."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from timetrial.common.errors import InputError

WEIGHTS_FILE = "model.safetensors"  # as Hugging Face names it
WEIGHTS_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin")


@dataclass(frozen=True)
class ModelFile:
    path: Path
    function: str
    text: str


def file_and_function(model: str) -> tuple[Path, str] | None:
    """Split `file.py:function`. None for the name of a library's model."""
    found = re.fullmatch(r"(.+\.py)(?::(.*))?", model)
    if found and not (found[2] or "").isidentifier():
        raise InputError(f"name the function too, as in {Path(found[1]).name}:build.")
    return (Path(found[1]), found[2]) if found else None


def read_model_file(model: str) -> ModelFile | None:
    found = file_and_function(model)
    return ModelFile(*found, _read_once(found[0].absolute())) if found else None


def is_local(weights: str) -> bool:
    return weights.lower().endswith(WEIGHTS_SUFFIXES)


def is_folder(name: str) -> bool:
    """Whether a model or a tokenizer is given by its path, and not by its Hugging Face name."""
    return name.startswith(("./", "../", "/", "~", "$"))


def without_path(name: str) -> str:
    return f"./{Path(name).name}" if is_folder(name) else name


@cache
def _read_once(path: Path) -> str:
    """Read a model file only once, so that a run executes the text that is in its fingerprint."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(
            f"the model file {path} cannot be read ({error.strerror}). Check the path; it starts "
            "from the study file."
        ) from None
    except UnicodeError:
        raise InputError(f"the model file {path} is not UTF-8 text. Save it as UTF-8.") from None
