"""A user's files in the test's folder, and runs of a command among them on one kind of system."""

import hashlib
import json
import os
import subprocess
from pathlib import Path

import systems
from made_up import save
from running import environment
from scripts import ALL_CORES
from timetrial.records.store import read_record

STEP = r"step (\d+)"
STEPS = """
for step in range(1, 6):
    time.sleep(0.02)
    print("step", step)
"""


class Machine:
    """`files/` is all that the user has. It holds their `home/` and their `project/`."""

    def __init__(self, system, folder):
        self.system = system
        self.redirects = "no-namespaces" not in system
        self.folder = folder
        self.files = folder / "files"
        self.home = self.files / "home"
        self.project = self.files / "project"
        self.temporary = folder / "tmp"
        self.group = systems.USER
        self.in_front = []  # of each command
        for each in (self.home, self.project, self.temporary):
            each.mkdir(parents=True)

    def save(self, name, text="precious"):
        return save(self.project / name, text)

    def start(self, *words, cwd=None, env=None):
        if "user" in self.system:
            systems.give_to_user(self.folder, self.group)
        variables = {
            k: v for k, v in environment().items() if not k.startswith(("XDG_", "HF_HOME"))
        }
        variables |= {"HOME": str(self.home), "TMPDIR": str(self.temporary)}
        variables |= {"TIMETRIAL_LOCK_DIR": str(self.folder), **(env or {})}
        return subprocess.Popen(
            [*self.in_front, *systems.on(self.system), *map(str, words)],
            cwd=cwd or self.project,
            env=variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def call(self, *words, **options):
        """The exit status and the output."""
        with self.start(*words, **options) as process:
            output = process.communicate(timeout=600)[0]
        return process.returncode, output

    def spec(self, command="python train.py", **keys):
        workload = {"command": command, "folder": str(self.project)} | keys
        spec = {"workload_name": "w", "workload": workload, "target_name": "t", "target": ALL_CORES}
        return save(self.folder / "spec.json", spec | {"runs_dir": str(self.folder / "runs")})

    def run(self, command="python train.py", env=None, **keys):
        """The record of one run, or None, and all that was printed."""
        status, output = self.call("timetrial", "run", self.spec(command, **keys), env=env)
        return None if status else read_record(Path(output.splitlines()[-1])), output

    def found(self, code, **keys):
        """The record of a run of this code, and the value of its variable `found`."""
        self.save(
            "train.py", f"import json, os, sys, time\n{code}\nprint('found', json.dumps(found))"
        )
        record, output = self.run(**keys)
        assert record, output
        *_, line = (line for line in output.splitlines() if line.startswith("found "))
        return record, json.loads(line.removeprefix("found "))

    def contents(self):
        """Each folder, link and file of the user's, but for what timetrial itself is to write."""
        ours = ("results", "logs", ".timetrial", ".snakemake")
        found = {}
        for above, folders, files in os.walk(self.files):
            if Path(above) == self.project:
                folders[:] = [name for name in folders if name not in ours]
            for path in (Path(above, name) for name in folders + files):
                if path.is_symlink():
                    found[path] = path.readlink()
                elif path.is_file():
                    with path.open("rb") as file:
                        found[path] = hashlib.file_digest(file, "sha256").hexdigest()
                else:
                    found[path] = None
        return found

    def has_kept(self, before):
        now = self.contents()
        return {path: now.get(path, "gone") for path in before} == before
