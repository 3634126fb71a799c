"""Make a script that runs in a mirror of its project import the project from there."""

from __future__ import annotations

import os
import sys


def redirect_imports(original: str, copy: str) -> None:
    """For PYTHONPATH, and for a project that was installed by `pip install --editable`."""

    def moved(path: str) -> str:
        inside = os.path.relpath(os.path.realpath(path), original)
        is_outside = inside.split(os.sep)[0] == os.pardir
        if is_outside or not os.path.isabs(path) or "-packages" in inside:
            return path
        place = os.path.normpath(os.path.join(copy, inside))
        is_linked = os.path.realpath(place) != place  # as an environment in the repository is
        return path if is_linked else place

    sys.path[:] = map(moved, sys.path)
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):  # setuptools' finder for a project without src/
            places = getattr(module, "MAPPING", {})
            for package, path in places.items():
                places[package] = moved(path)
