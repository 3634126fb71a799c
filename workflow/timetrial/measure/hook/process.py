"""Report what one Python process of the command has imported, and how its torch is set."""

from __future__ import annotations

import atexit
import hashlib
import io
import json
import os
import resource
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from .settings_files import SettingsFiles
from .torch_facts import TorchFacts

CHANNEL = Path(__file__).parents[2]
MIRROR = str(CHANNEL / "files")  # of the user's folders
SECONDS_BETWEEN_LOOKS = 0.25


class Process:
    def __init__(self) -> None:
        self.settings = json.loads((CHANNEL / "hook.json").read_text())
        self.torch: TorchFacts | None = None
        self._first_folder = os.getcwd()
        self._stdlib = os.path.dirname(os.__file__) + os.sep
        self._seen: set[str] = set()
        self._files: dict[str, str] = {}  # the user's own, each with the hash of its text
        self._packages: dict[str, str] = {}  # installed ones, each with the folder that holds it
        self._opened: dict[str, str] = {}  # settings files, each with the hash of its text
        self.settings_files = SettingsFiles(self.settings["suffixes"], self._note_opened)

    def use(self, torch: Any) -> None:
        self.torch = TorchFacts(torch)

    def keep_reporting(self) -> None:
        """Report after new imports and at the end, so that even a killed program has a report."""
        atexit.register(self.report)
        self.settings_files.start()
        threading.Thread(target=self._follow, daemon=True, name="timetrial").start()

    def report(self) -> None:
        self.send("process", self.facts())

    def send(self, kind: str, content: dict[str, Any]) -> None:
        name = f"{kind}-{os.uname().nodename}-{os.getpid()}.json"
        partial = CHANNEL / f".{name}.{threading.get_ident()}"
        with suppress(OSError):  # the script must not fail because of us
            partial.write_text(json.dumps(content))
            partial.replace(CHANNEL / name)

    def facts(self) -> dict[str, Any]:
        self._look_at_modules()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return {
            "python": sys.version.split()[0],
            "files": self._files.copy(),
            "opened": self._opened.copy(),
            "packages": self._packages.copy(),
            "environment": {name: os.environ.get(name) for name in self.settings["variables"]},
            "peak_host_bytes": peak if sys.platform == "darwin" else peak * 1024,
            "torch": self.torch and self.torch.facts(),
        }

    def _follow(self) -> None:
        last = None
        while True:
            time.sleep(SECONDS_BETWEEN_LOOKS)
            if self.settings["has_progress"] and (CHANNEL / "output").exists():
                _leave_the_terminal(CHANNEL / "output")
            now = len(sys.modules), len(self._opened), (CHANNEL / "finishing").exists()
            if now != last:
                last = now
                self.report()

    def _look_at_modules(self) -> None:
        # Python forgets the main script's `__file__` once the script has ended.
        self._note(next(iter(sys.argv), ""))
        for module in sys.modules.copy().values():
            with suppress(AttributeError):  # `getattr` would make a lazy module load itself
                file = object.__getattribute__(module, "__dict__").get("__file__")
                if isinstance(file, str) and file not in self._seen:
                    self._note(file)

    def _note_opened(self, path: str) -> None:
        with suppress(OSError):
            if os.path.isfile(path) and os.path.getsize(path) <= self.settings["largest_file"]:
                self._opened[path] = _hash_of(path)

    def _note(self, file: str) -> None:
        path = os.path.join(self._first_folder, file)
        for kind in ("site-packages", "dist-packages"):
            above, found, inside = path.rpartition(f"{os.sep}{kind}{os.sep}")
            if found:
                self._packages[inside.split(os.sep)[0]] = above + found
                break
        else:
            is_ours = path.startswith(str(CHANNEL)) and not path.startswith(MIRROR)
            is_own = path.endswith(".py") and not (is_ours or path.startswith(self._stdlib))
            if is_own and path not in self._files:
                with suppress(OSError):
                    self._files[path] = _hash_of(path)
        self._seen.add(file)


def _leave_the_terminal(pipe: Path) -> None:
    """Write to the pipe instead. The launcher makes it once a terminal would slow the script."""
    for stream in (1, 2):
        if os.isatty(stream):
            with suppress(OSError):  # without a reader, as on another node, this fails at once
                descriptor = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)
                os.set_blocking(descriptor, True)
                os.dup2(descriptor, stream)
                os.close(descriptor)


def _hash_of(path: str) -> str:
    """The hash that records/imports.py gives."""
    with io.FileIO(path) as file:  # and not `open`, which we follow
        lines = file.readall().decode("utf-8-sig", errors="replace").splitlines()
    return hashlib.sha256(json.dumps(lines, separators=(",", ":")).encode()).hexdigest()[:12]
