"""Find the line of the user's own code from which a library has been called."""

from __future__ import annotations

import linecache
import os
import re
import sys
from contextlib import suppress
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, NamedTuple

LIBRARIES = (os.path.dirname(os.__file__) + os.sep, os.path.dirname(__file__) + os.sep)
FIRST_FOLDER = os.getcwd()


class Place(NamedTuple):
    path: str
    line: int

    @property
    def file(self) -> str:
        return os.path.relpath(os.path.join(FIRST_FOLDER, self.path), FIRST_FOLDER)

    def name_of(self, model: Any) -> str:
        """The name that this line assigns to, if the running script has the model under it."""
        text = linecache.getline(os.path.join(FIRST_FOLDER, self.path), self.line)
        found = re.match(r"\s*([\w.]+)\s*(:[^=]+)?=(?!=)", text)
        frame: Any = sys._getframe(1)
        while found and frame:
            with suppress(AttributeError, TypeError):
                names = SimpleNamespace(**frame.f_locals)
                if is_users(frame.f_code.co_filename) and attrgetter(found[1])(names) is model:
                    return found[1]
            frame = frame.f_back
        return "model"


def is_users(path: str) -> bool:
    is_installed = f"site-packages{os.sep}" in path or f"dist-packages{os.sep}" in path
    return path.endswith(".py") and not is_installed and not path.startswith(LIBRARIES)


def users_place(building: Any = None) -> Place | None:
    """The innermost line of the user's, apart from the constructors of the object being built."""
    frame: Any = sys._getframe(1)
    while frame:
        code = frame.f_code
        if is_users(code.co_filename):
            is_its_own = code.co_name == "__init__" and frame.f_locals.get("self") is building
            if not is_its_own:
                return Place(code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return None
