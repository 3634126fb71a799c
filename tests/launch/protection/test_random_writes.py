"""Random scripts in random layouts of folders and links, killed at a random moment."""

import json
import os
import random
import signal
import time

import psutil
import pytest

from protected import Machine
from repositories import commit
from running import long
from systems import SYSTEMS
from testbeds import wait_for

SCRIPT = """
import json, os, random, shutil, subprocess, sys
paths = json.load(open("paths.json"))
choose = random.Random(sys.argv[1]).choice
actions = [
    lambda a, b: open(a, "w").write("new"),
    lambda a, b: open(a, "a").write("more"),
    lambda a, b: open(a, "r+").write("x"),
    lambda a, b: open(a + "/new", "w").write("new"),
    lambda a, b: os.truncate(a, 1),
    lambda a, b: os.replace(a, b),
    lambda a, b: os.rename(a, a + "~"),
    lambda a, b: shutil.move(a, a + "~"),
    lambda a, b: shutil.copy(a, b),
    lambda a, b: os.remove(a),
    lambda a, b: shutil.rmtree(a),
    lambda a, b: os.link(a, b + "-hard") or open(b + "-hard", "w").write("new"),
    lambda a, b: os.symlink(os.path.realpath(a), b + "-s") or open(b + "-s", "w").write("new"),
    lambda a, b: subprocess.run(["rm", "-rf", "--", a + "/"], stderr=subprocess.DEVNULL),
]
done = 0
while True:
    try:
        choose(actions)(choose(paths), choose(paths))
        done += 1
        if done == 10:
            print("writing")
    except (OSError, RecursionError):
        pass
"""


def random_layout(machine, chance):
    """Fill the user's folders, and return paths to what is in them, in several spellings."""
    folders = [machine.project, machine.home, machine.files / "disk"]
    folders[-1].mkdir()
    entries = []
    for number in range(60):
        path = chance.choice(folders) / f"entry {number}"
        kind = chance.choice(["folder", "file", "file", "link", "hard link"])
        target = chance.choice(entries + folders)
        if kind == "folder":
            path.mkdir()
            folders.append(path)
        elif kind == "link":
            path.symlink_to(chance.choice([target, os.path.relpath(target, path.parent)]))
        elif kind == "hard link" and target.is_file() and not target.is_symlink():
            path.hardlink_to(target)
        else:
            path.write_bytes(chance.randbytes(chance.choice([1, 100, 10**5])))
        entries.append(path)
    entries += [child for entry in entries if entry.is_symlink() for child in entry.glob("*")]
    return [
        name for path in entries for name in (str(path), os.path.relpath(path, machine.project))
    ]


@pytest.mark.slow
@pytest.mark.parametrize("seed", [*range(16), *map(long, range(16, 200))])
def test_every_earlier_file_keeps_its_bytes(tmp_path, seed):
    chance = random.Random(seed)
    machine = Machine(SYSTEMS[seed % len(SYSTEMS)], tmp_path)
    machine.save("paths.json", json.dumps(random_layout(machine, chance)))
    commit({"train.py": SCRIPT}, folder=machine.project)
    before = machine.contents()
    spec = machine.spec(f"python train.py {seed}", revision=chance.choice([None, ".", "HEAD"]))

    with machine.start("timetrial", "run", spec) as launcher:
        if chance.random() < 0.75:
            assert "writing\n" in iter(launcher.stdout.readline, "")
        time.sleep(chance.uniform(0, 0.7))
        processes = [psutil.Process(launcher.pid)]
        processes += processes[0].children(recursive=True)
        kill = chance.choice([os.kill, os.killpg])
        kill(launcher.pid, chance.choice([signal.SIGKILL, signal.SIGTERM, signal.SIGINT]))
        launcher.stdout.read()
    wait_for(lambda: not any(p.is_running() and p.status() != "zombie" for p in processes))

    assert machine.contents() == before
