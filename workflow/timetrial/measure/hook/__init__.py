"""The hook that times the user's script from inside its own Python, with no change to the script.

launch/scripts/program.py copies this folder into the run's channel as `timetrial_hook`. It runs on
Python 3.8 or later, imports only the standard library, and never imports torch itself.
"""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Callable

from .mirror import redirect_imports
from .process import Process
from .steps import Steps
from .wrapping import wrap


def start() -> None:
    process = Process()
    if process.settings["mirrored"]:
        redirect_imports(*process.settings["mirrored"])

    def with_torch(torch: ModuleType) -> None:
        process.use(torch)
        if not process.settings["has_progress"]:
            steps = Steps(torch, process)
            steps.install()
            engine = AfterImport("deepspeed.runtime.engine", steps.optimizers.install_in_deepspeed)
            sys.meta_path.insert(0, engine)

    sys.meta_path.insert(0, AfterImport("torch", with_torch))
    process.keep_reporting()


class AfterImport:
    """An import finder that calls a function once the script has imported a module."""

    def __init__(self, name: str, then: Callable[[ModuleType], None]) -> None:
        self.name = name
        self.then = then
        self.is_looking = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self.name or self.is_looking:  # another such finder may ask us again
            return None
        self.is_looking = True
        try:
            finders = (each for each in sys.meta_path if hasattr(each, "find_spec"))
            spec = next(filter(None, (each.find_spec(name, path) for each in finders)), None)
        finally:
            self.is_looking = False
        if spec and spec.origin:
            wrap(spec.loader, "exec_module", self._execute)
        return spec

    def _execute(self, real: Callable[[ModuleType], None], module: ModuleType) -> None:
        real(module)
        if module.__name__ == self.name and self in sys.meta_path:
            sys.meta_path.remove(self)
            self.then(module)
