"""What a script fetches before it trains is there for its next run. What it trains is not."""

import os
from pathlib import Path

import pytest

from made_up import save
from protected import STEP, STEPS
from timetrial.common.secrets import Redactor
from timetrial.launch.protection.downloads import Downloads
from timetrial.launch.protection.system import below

FETCHING = """
found = []
def fetch(file, size=9):
    file = os.path.expanduser(file)
    if os.path.exists(file):
        assert os.path.getsize(file) == size
        found.append(os.path.basename(file))
    else:
        os.makedirs(os.path.dirname(file) or ".", exist_ok=True)
        open(file, "wb").write(bytes(size))
"""


@pytest.mark.slow
def test_downloads_are_fetched_once_and_the_users_folders_get_none_of_them(machine):
    machine.save("../home/.cache/huggingface/hub/old/weights")
    machine.save("data/mine.txt")
    before = machine.contents()
    code = f"""{FETCHING}
assert open("data/mine.txt").read() == open(os.path.expanduser("~/.cache/huggingface/hub/old/weights")).read()
fetch("data/digits/labels"); fetch("~/.cache/library/tokens"); fetch("corpus.bin", 2**25)
fetch("experiment/settings"); time.sleep(0.1)
{STEPS}
fetch("~/.cache/huggingface/hub/new/weights"); fetch("data/trained", 2**21)
"""  # noqa: E501
    keys = {"progress": STEP, "warmup_steps": 1}
    record, found = machine.found(code, **keys)
    assert found == []
    assert record.script.kept == [
        "corpus.bin",
        "data/",
        "~/.cache/huggingface/",
        "~/.cache/library/",
    ]
    record, found = machine.found(code, **keys)
    assert (found, record.script.kept) == (["labels", "tokens", "corpus.bin", "weights"], None)
    assert machine.has_kept(before) and len(machine.contents()) == len(before) + 1


def kept(early, late=(), training=True, variables=None):
    """The files that are kept of those that a script wrote before its first step, and after it."""
    folder = Path("project").absolute()
    folder.mkdir()
    root = Path("root").absolute()
    written = {}
    for name in [*early, *late]:
        file = save(below(root, folder / name), "")
        size = 2**20 if "large" in name else 1
        written[folder / name] = os.stat_result([0] * 6 + [size, 0, 0, 2 if name in late else 0])
        assert file.exists()
    downloads = Downloads(Path("store").absolute(), "work", folder, variables or {})
    files = downloads.keep(root, written, [], 1 if training else None, Redactor([]))
    return sorted(str(file.relative_to(folder)) for file in files)


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        (["cifar/large", "cifar/names"], [], ["cifar/large", "cifar/names"]),
        (["large.bin", "vocabulary.pkl"], ["log.txt"], ["large.bin", "vocabulary.pkl"]),
        (["data/a/x", "data/b/x"], ["data/b/y"], ["data/a/x"]),
        (["first/settings.yaml", "started"], [], []),
        (["first/large"], ["first/metrics.csv"], []),
        (["out/large.pt", "first/checkpoint-0/large", "data/step-0.ckpt"], [], []),
        (["large.pt", "model/large.safetensors", "large.bin"], [], ["large.bin"]),
        (["data/vae.ckpt", "data/.done"], [], []),
        (["tmpab12cd34/large"], [], []),
        (["env/site-packages/a/large", "lib/__pycache__/a.pyc"], [], []),
    ],
)
def test_only_what_was_prepared_is_taken_for_a_download(early, late, expected):
    assert kept(early, late) == expected


def test_without_a_step_only_a_cache_is_kept():
    assert kept(["large.pt", "data/model", "cache/tokens"], training=False) == ["cache/tokens"]


@pytest.mark.parametrize("name", ["TORCH_HOME", "HF_HOME", "HF_HUB_CACHE"])
def test_a_librarys_home_in_the_project_does_not_keep_a_checkpoint(name):
    expected = [] if name == "HF_HUB_CACHE" else ["hub/weights"]
    assert kept([], ["last.pt", "hub/weights"], variables={name: "."}) == expected


KEYS = {"progress": STEP, "warmup_steps": 1}
PREPARING = {
    "another command's cache": """
if not os.path.exists("cache/size"):
    os.makedirs("cache"); open("cache/size", "w").write(sys.argv[1])
found = open("cache/size").read() == sys.argv[1]
""",
    "appending": """
os.makedirs("data", exist_ok=True)
with open("data/list", "a") as file: file.write("x")
found = open("data/list").read() == "x"
""",
    "sorting the user's files into folders": """
os.makedirs("data/cats", exist_ok=True)
found = len(os.listdir("data")) == 2 and not os.listdir("data/cats")
os.rename("data/mine.txt", f"data/cats/{time.time()}")
""",
    "staging": """
stage = os.environ["TMPDIR"] + "/stage"
os.mkdir(stage); open(stage + "/all", "wb").write(bytes(2**21)); found = True
""",
    "writing a large file again": """
open("tokens.bin", "wb").write(bytes(2**24)); found = True
""",
    "an archive with an empty and a read-only folder": """
if is_first := not os.path.exists("data/set"):
    os.makedirs("data/set/empty"); open("data/set/a", "w").write("a"); os.chmod("data/set", 0o555)
found = os.path.isdir("data/set/empty") and is_first != os.path.exists("second")
""",
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", PREPARING)
def test_kept_files_never_change_the_work_of_a_later_run(machine, kind):
    machine.save("data/mine.txt")
    code = f"{PREPARING[kind]}\ntime.sleep(0.1)\n{STEPS}"
    sizes = (1, 4) if kind == "another command's cache" else (1, 1)
    for size in sizes:
        _, found = machine.found(code, command=f"python train.py {size}", **KEYS)
        assert found
        machine.save("second")


@pytest.mark.slow
def test_a_secret_that_a_script_notes_down_is_not_kept(machine):
    code = 'os.mkdir("cache"); open("cache/arguments", "w").write(str(sys.argv)); found = 1'
    record, _ = machine.found(code, command="python train.py --password hunter2hunter2")
    assert (record.script.kept, record.script.discarded) == (None, ["cache/"])


@pytest.mark.slow
def test_a_long_argument_and_a_closed_folder_do_not_cost_the_record(machine):
    code = 'os.makedirs("a/b"); open("a/c", "w").close(); os.chmod("a", 0o444); found = 1'
    record, _ = machine.found(code, command="python train.py " + "語" * 100)
    assert record.status == "ok"


@pytest.mark.slow
def test_a_compiler_can_write_to_the_cache_that_the_user_already_has(machine):
    save(machine.temporary / "torchinductor_me/ab/old.py", "")
    code = """
folder = os.environ["TMPDIR"] + "/torchinductor_me/ab"
os.makedirs(folder, exist_ok=True); found = open(folder + "/new.py", "w").write("x")
"""
    assert machine.found(code)[1] == 1
