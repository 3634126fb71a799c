"""One file a task. docs/development.md lists what a task file defines."""

import importlib
from types import ModuleType


def load_task(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
