"""A command leaves the user's files as they were, on each kind of system."""

import os
import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import systems
from protected import STEP, Machine
from repositories import commit
from scripts import PRELUDE

pytestmark = pytest.mark.slow

ALLOW = "`writes: real` (--writes real)"
# Each changes the file at `path`, and then says whether it has read the change back.
WAYS = """
import mmap, shutil, sqlite3, subprocess
read = lambda path: open(path).read()
def overwrite(path): open(path, "w").write("new"); return read(path) == "new"
def append(path): open(path, "a").write("!"); return read(path) == "precious!"
def truncate(path): os.truncate(path, 3); return read(path) == "pre"
def replace(path): open(path + "~", "w").write("new"); os.replace(path + "~", path); return read(path) == "new"
def rename(path): os.rename(path, path + "~"); return not os.path.exists(path)
def delete(path): os.remove(path); return not os.path.exists(path)
def linked(path): os.link(path, path + "~"); return overwrite(path + "~")
def child(path): subprocess.run(["sh", "-c", 'echo new > "$0"', path], env={}); return read(path) == "new\\n"
def mapped(path):
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as memory: memory[:3] = b"new"
    return read(path) == "newcious"
def database(path):
    with sqlite3.connect(path) as tables: tables.execute("delete from runs")
    return not sqlite3.connect(path).execute("select * from runs").fetchall()
def tried(way, path):
    try: return globals()[way](path)
    except (OSError, sqlite3.Error): return False
"""  # noqa: E501
NAMES = [
    "overwrite",
    "append",
    "truncate",
    "replace",
    "rename",
    "delete",
    "linked",
    "child",
    "mapped",
    "database",
]


def plant(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name in NAMES[:-1]:
        (folder / name).write_text("precious")
    with closing(sqlite3.connect(folder / "database")) as tables, tables:
        tables.execute("create table runs as select 1")


def working_ways(machine, places, **keys):
    """For each place, whether all ways of writing worked, or none."""
    code = f"found = [[tried(way, p + way) for way in {NAMES}] for p in {places}]"
    record, found = machine.found(WAYS + code, **keys)
    assert all(len(set(each)) == 1 for each in found), found
    return record, [each[0] for each in found]


def test_no_way_of_writing_and_no_path_reaches_the_users_files(machine):
    for folder in ("project", "project/deep/er", "disk", "beside", "far", "home/models"):
        plant(machine.files / folder)
    (machine.project / "link").symlink_to("../disk")
    places = [
        "",
        "deep/er/",
        "link/",
        "../beside/",
        f"{machine.files}/far/",
        f"{machine.home}/models/",
    ]
    before = machine.contents()

    record, worked = working_ways(machine, places)

    assert machine.has_kept(before) and len(machine.contents()) == len(before) + 1
    assert worked == [True] * 3 + [machine.redirects] * 3
    assert record.script.writes == ("redirected" if machine.redirects else "restricted")
    assert not list(machine.temporary.iterdir())


def test_every_run_starts_from_the_same_files_and_says_what_it_wrote(machine):
    machine.save("state.txt", "0")
    machine.save(
        "train.py",
        """
import os, tempfile, time
places = ["out", os.path.join(tempfile.gettempdir(), "mine"), os.path.expanduser("~/.mine")]
print("resuming", open("state.txt").read(), [os.path.exists(place) for place in places])
for place in places:
    os.mkdir(place)
for step in range(1, 999):
    time.sleep(0.02)
    print("step", step)
    for file in ["state.txt", *(f"{place}/last.json" for place in places)]:
        open(file, "w").write(str(step))
""",
    )
    for _ in range(2):
        record, output = machine.run(progress=STEP, steps=5, warmup_steps=2)
        assert "resuming 0 [False, False, False]" in output
    assert record.script.discarded[:2] == ["out/", "state.txt"]
    assert "It wrote out/, state.txt, " in output and "discarded" in output


def test_a_script_that_is_ended_while_it_saves_leaves_the_checkpoint_whole(machine):
    machine.save("model.pt", "precious" * 99)
    slow_saving = """
class Slow:
    def __reduce__(self): time.sleep(999)
optimizer = sgd()
try:
    for _ in DataLoader(range(10**6), num_workers=1):
        backward(); optimizer.step()
finally:
    print("saving"); torch.save(Slow(), "model.pt")
"""
    machine.save("train.py", PRELUDE + slow_saving)
    before = machine.contents()
    spec = machine.spec(steps=3)
    spec.write_text(spec.read_text().replace("{", '{"trial": true, ', 1))
    status, output = machine.call("timetrial", "run", spec)
    assert status == 0 and "saving" in output, output
    assert machine.contents() == before


def test_a_revision_cannot_reach_large_files_or_those_in_large_folders(machine):
    saving = """
import glob, shutil, numpy, torch, safetensors.torch
weights = torch.nn.Linear(2, 2).state_dict()
ways = [
    lambda: torch.save(weights, "large.pt"),
    lambda: torch.save(weights, open("large.bin", "wb")),
    lambda: numpy.savez("large.npz", weights["bias"]),
    lambda: safetensors.torch.save_file(weights, "large.safetensors"),
    lambda: torch.save(weights, "runs/a/best.pt"),
    lambda: shutil.rmtree("runs/a/checkpoint-1"),
    lambda: open("small.pt", "w").close(),
]
found = []
for way in ways:
    try: found.append(way() is None)
    except Exception: found.append(False)
"""
    commit({"notes.txt": ""}, folder=machine.project)
    for name in ("runs/a/best.pt", "runs/a/checkpoint-1/model.pt", "small.pt"):
        machine.save(name)
    for number in range(2001):
        machine.save(f"runs/a/samples/{number}.png", "")
    for suffix in ("pt", "bin", "npz", "safetensors"):
        os.truncate(machine.save(f"large.{suffix}"), 130 * 2**20)
    before = machine.contents()
    _, worked = machine.found(saving, revision="HEAD")
    assert machine.has_kept(before)
    assert all(worked) if machine.redirects else worked[-1]


def test_uv_run_installs_each_revision_and_leaves_the_users_environment(machine):
    uv = shutil.which("uv", path=Path(sys.executable).parent)
    # The project builds itself, so that nothing has to be downloaded.
    backend = """
import os, zipfile
def build_editable(folder, config_settings=None, metadata_directory=None):
    with zipfile.ZipFile(f"{folder}/mine-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("mine.pth", os.path.abspath("src"))
        about = "Metadata-Version: 2.1\\nName: mine\\nVersion: 1"
        wheel.writestr("mine-1.dist-info/METADATA", about)
        wheel.writestr("mine-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
        wheel.writestr("mine-1.dist-info/RECORD", "")
    return "mine-1-py3-none-any.whl"
"""
    settings = '[project]\nname = "mine"\nversion = "1"\n[build-system]\nrequires = []\n'
    settings += 'build-backend = "backend"\nbackend-path = ["."]\n'
    files = {"pyproject.toml": settings, "backend.py": backend, "src/mine.py": "AGE = 'old'"}
    commit(files, "old", machine.project)
    commit({"src/mine.py": "AGE = 'new'"}, folder=machine.project)
    offline = {"UV_OFFLINE": "1", "UV_PYTHON": sys.executable}
    assert machine.call(uv, "sync", env=offline)[0] == 0
    before = machine.contents()
    keys = {"command": "uv run python train.py", "revision": "old", "env": offline}
    assert machine.found("import mine; found = mine.AGE", **keys)[1] == "old"
    assert machine.has_kept(before)


def test_a_write_that_cannot_be_redirected_fails_and_names_the_setting(tmp_path):
    machine = Machine("user,no-namespaces", tmp_path)
    file = machine.save("../far/model.pt")
    machine.save("train.py", f"open({str(file)!r}, 'w').write('new')")
    record, output = machine.run()
    assert not record and ALLOW in output.splitlines()[-1]
    assert file.read_text() == "precious"
    record, _ = machine.run(writes="real")
    assert (record.script.writes, file.read_text()) == ("real", "new")


def test_where_nothing_can_be_enforced_nothing_runs(tmp_path):
    machine = Machine("no-namespaces,no-landlock", tmp_path)
    machine.save("train.py", "open('ran', 'w')")
    machine.save("s.yaml", "workloads: {w: {command: python train.py}}")
    for words in (
        ["timetrial", "time", "--", "python", "train.py"],
        ["timetrial", "compare", "python train.py", "python train.py 2"],
        ["timetrial", "check", "--configfile", "s.yaml"],
    ):
        status, output = machine.call(*words)
        assert status == 1 and "this system cannot keep a command" in output and ALLOW in output
    assert not (machine.project / "ran").exists()
    assert machine.run(writes="real")[0] and (machine.project / "ran").exists()


def test_a_service_that_would_start_the_work_unprotected_is_refused(tmp_path):
    machine = Machine("root", tmp_path)
    machine.save("../bin/srun", '#!/bin/sh\nexec "$@"').chmod(0o755)
    machine.save("job.sh", "srun true")
    path = {"PATH": f"{Path(sys.executable).parent}:{machine.files}/bin:{os.environ['PATH']}"}
    for command in ("srun true", "sh job.sh"):
        record, output = machine.run(command, env=path)
        assert not record and "from what `srun` starts" in output and ALLOW in output
    assert machine.run("sh job.sh", env=path, writes="real")[0]


def test_the_files_of_a_shared_project_can_be_written(tmp_path):
    machine = Machine("user", tmp_path)
    machine.group = systems.OTHER_GROUP
    plant(machine.project / "runs/a")
    before = machine.contents()
    assert working_ways(machine, ["runs/a/"])[1] == [True]
    assert machine.has_kept(before)


@pytest.mark.parametrize("system", ["root", "user"])
def test_a_project_with_a_disk_mounted_in_it_is_protected_and_so_is_that_disk(tmp_path, system):
    machine = Machine(system, tmp_path)
    commit({"old.txt": "", "lib.py": "AGE = 'old'"}, "old", machine.project)
    commit({"new.txt": "", "lib.py": "AGE = 'new'"}, folder=machine.project)
    for folder in (machine.project, machine.project / "sub", machine.files / "a, b:c"):
        plant(folder)
    (machine.project / "my data").mkdir()
    mounted = 'mount --bind "../a, b:c" "my data" && exec "$@"'
    machine.in_front = ["unshare", "--mount", "sh", "-c", mounted, "sh"]
    before = machine.contents()
    assert working_ways(machine, ["", "sub/", "my data/"])[1] == [True] * 3
    code = "import lib; found = [lib.AGE, os.path.exists('new.txt')]"
    assert machine.found(code, revision="old")[1] == ["old", False]
    assert machine.has_kept(before)


def test_services_and_shared_memory_work_and_its_files_are_safe_under_an_overlay(machine):
    in_memory = Path("/dev/shm", f"timetrial-test-{os.getpid()}")
    address = Path("/tmp", in_memory.name)
    code = f"""
import multiprocessing.connection, socket, subprocess
socket.socket(socket.AF_UNIX).connect({str(address)!r})
multiprocessing.connection.Listener(); multiprocessing.Lock()
open(f"/proc/self/task/{{os.getpid()}}/comm", "w").write("as CUDA does")
open({str(in_memory)!r}, "w").write("new")
found = subprocess.getoutput("stat --file-system --format=%T /dev/shm; yes | head -1")
"""
    in_memory.write_text("precious")
    os.chown(in_memory, systems.USER if "user" in machine.system else 0, systems.USER)
    try:
        with socket.socket(socket.AF_UNIX) as service:
            service.bind(str(address))
            address.chmod(0o777)
            service.listen()
            assert machine.found(code)[1] == "tmpfs\ny"
        assert in_memory.read_text() == "precious" or not machine.redirects
    finally:
        subprocess.run(["rm", in_memory, address], check=True)


def test_a_dataset_is_seen_whole(machine):
    for number in range(2400):
        machine.save(f"images/{number % 3}/{number}.jpg", "")
    code = "import pathlib; found = len(list(pathlib.Path('images').rglob('*.jpg')))"
    assert machine.found(code)[1] == 2400
