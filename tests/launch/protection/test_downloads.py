"""What a script fetches before it trains is there for its next run. What it trains is not."""

import os
from pathlib import Path

import pytest

from made_up import save
from protected import STEP, STEPS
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


def kept(early, late=(), training=True):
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
    downloads = Downloads(Path("store").absolute(), None, folder, {})
    files = downloads.keep(root, written, 1 if training else None)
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
        (["env/site-packages/a/large", "lib/__pycache__/a.pyc"], [], []),
    ],
)
def test_only_what_was_prepared_is_taken_for_a_download(early, late, expected):
    assert kept(early, late) == expected


def test_without_a_step_only_a_cache_is_kept():
    assert kept(["large.pt", "data/model", "cache/tokens"], training=False) == ["cache/tokens"]
