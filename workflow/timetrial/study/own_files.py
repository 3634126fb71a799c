"""A workload's own files: a model as `file.py:function`, and weights on the local disk."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from timetrial.study.errors import InputError

WEIGHTS_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin")


class ModelFile(NamedTuple):
    path: Path
    function: str

    @property
    def text(self) -> str:
        return _read_once(self.path.absolute())


def model_file_in(model: str) -> ModelFile | None:
    found = re.fullmatch(r"(.+\.py)(?::(.*))?", model)
    if found and not (found[2] or "").isidentifier():
        raise InputError(f"name the function too, as in {Path(found[1]).name}:build.")
    return ModelFile(Path(found[1]), found[2]) if found else None


def is_local(weights: str) -> bool:
    return weights.lower().endswith(WEIGHTS_SUFFIXES)


@cache
def _read_once(path: Path) -> str:
    """So the text that a run executes is the text in its fingerprint, even if it is edited."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(
            f"the model file {path} cannot be read ({error.strerror}). Check the path; it starts "
            "from the study file."
        ) from None
    except UnicodeError:
        raise InputError(f"the model file {path} is not UTF-8 text. Save it as UTF-8.") from None
