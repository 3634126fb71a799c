"""Note the small settings files that the script opens before it trains."""

from __future__ import annotations

import builtins
import io
import os
from functools import partial
from typing import Any, Callable

MOST_FILES = 200  # more are likely to be data


class SettingsFiles:
    """It replaces `open` for a while. An audit hook could not be removed, and slows every `id`."""

    def __init__(self, suffixes: list[str], note: Callable[[str], None]) -> None:
        self._suffixes = tuple(suffixes)
        self._note = note
        self._seen: set[str] = set()
        self._real = io.open
        self._ours: Any = partial(self._open)  # like the built-in, it does not become a method
        self._is_on = False

    def start(self) -> None:
        self._is_on = True
        builtins.open = io.open = self._ours

    def stop(self) -> None:
        self._is_on = False
        for module in (builtins, io):
            if module.open is self._ours:
                vars(module)["open"] = self._real

    def _open(self, file: Any, mode: str = "r", *words: Any, **keys: Any) -> Any:
        opened = self._real(file, mode, *words, **keys)
        if self._is_on and "r" in mode and not isinstance(file, int):
            name = os.fsdecode(file)
            if name.endswith(self._suffixes) and "-packages" not in name:
                self._found(os.path.abspath(name))
        return opened

    def _found(self, path: str) -> None:
        if path not in self._seen:
            self._seen.add(path)
            self._note(path)
        if len(self._seen) >= MOST_FILES:
            self.stop()
