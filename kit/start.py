"""The kit's entry point. It unpacks the kit into ./timetrial-kit, and runs kit/checks.py there."""

import os
import sys
import zipfile
from pathlib import Path

home = Path("timetrial-kit").absolute()
with zipfile.ZipFile(sys.argv[0]) as kit:
    if (wanted := kit.read("python").decode()) != "{}.{}".format(*sys.version_info):
        sys.exit(f"Error: this kit is for Python {wanted}. Use that, or build it with --python.")
    if not (home / "python").exists():  # which is the last file, so the unpacking was complete
        kit.extractall(home)
commands = home / "bin"
commands.mkdir(exist_ok=True)
for name in ("timetrial", "snakemake"):
    (commands / name).write_text(f'#!/bin/sh\nexec "$KIT_PYTHON" -m {name} "$@"\n')
    (commands / name).chmod(0o755)
os.environ |= {
    "KIT_PYTHON": sys.executable,
    "PATH": f"{commands}{os.pathsep}{os.environ['PATH']}",
    "PYTHONPATH": os.pathsep.join(str(home / each) for each in ("workflow", "libraries", "")),
    "TIMETRIAL_TEST_DATA": str(home / "data"),
}
os.environ.pop("PYTEST_ADDOPTS", None)  # it could hide tests, or change how they are listed
os.chdir(home)
os.execv(sys.executable, [sys.executable, "-m", "kit.checks", *sys.argv[1:]])
