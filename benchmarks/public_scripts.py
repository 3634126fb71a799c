"""Three public training scripts, with stand-in data, and each of `tune`'s changes as a hand edit.

The line numbers are those of pytorch/examples at 77f55b9 and karpathy/nanoGPT at 3adf61e.
"""

import pickle
import shutil
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

# In an edit, {line} is the line as it stands, and {call} is that without its last bracket.
WORKERS = "{call}, num_workers={cores}, persistent_workers=True)"
FUSED = "{call}, fused=True)"
BF16 = 'with torch.autocast("cpu", torch.bfloat16): {line}'
CHANNELS_LAST = "{line}; model.to(memory_format=torch.channels_last)"
COMPILE = "{line}; model.compile(dynamic=False)"


class Script(NamedTuple):
    folder: str
    arguments: str
    progress: str  # what it prints after equal stretches of work
    edits: dict[str, list[tuple[str, int, str]]]  # for each change: file, line and edit


SCRIPTS = {
    "mnist": Script(
        "examples/mnist",
        "main.py --epochs 999",
        "Test set",
        {
            "workers": [("main.py", 124, WORKERS), ("main.py", 125, WORKERS)],
            "bf16": [("main.py", 41, BF16 + ".float()")],
            "channels_last": [("main.py", 127, CHANNELS_LAST)],
            "compile": [("main.py", 127, COMPILE)],
        },
    ),
    "imagenet": Script(
        "examples/imagenet",
        "main.py --dummy --arch resnet18 --batch-size 8 --lr 0.001 --print-freq 1",
        "Epoch:",
        {
            "bf16": [("main.py", 336, BF16 + ".float()")],
            "channels_last": [("main.py", 165, CHANNELS_LAST)],
            "fused_optimizer": [("main.py", 204, FUSED)],
            "compile": [("main.py", 165, COMPILE)],
        },
    ),
    "nanoGPT": Script(
        "nanoGPT",
        "train.py config/train_shakespeare_char.py --device=cpu --compile=False --eval_iters=20 "
        "--log_interval=1 --block_size=64 --batch_size=12 --n_layer=4 --n_head=4 --n_embd=128 "
        "--dropout=0.0",
        "iter ",
        {
            "bf16": [("train.py", 300, BF16)],
            "fused_optimizer": [("model.py", 284, FUSED)],
            "compile": [("train.py", 157, COMPILE)],
        },
    ),
}


def edited_copy(
    script: Script, clones: Path, parent: Path, changes: Iterable[str], cores: int
) -> Path:
    folder = parent / "script"
    shutil.copytree(clones / script.folder, folder, ignore=shutil.ignore_patterns(".git"))
    _write_digits(parent / "data/MNIST/raw")
    _write_characters(folder / "data/shakespeare_char")
    for name, number, edit in (each for change in changes for each in script.edits[change]):
        lines = (folder / name).read_text().split("\n")
        line = lines[number - 1].strip()
        new = edit.format(line=line, call=line.removesuffix(")"), cores=cores)
        lines[number - 1] = lines[number - 1].replace(line, new)
        (folder / name).write_text("\n".join(lines))
    return folder


def _write_digits(folder: Path) -> None:
    """A tenth as many images as MNIST has, in its format. Each digit is a noisy pattern."""
    folder.mkdir(parents=True)
    random = np.random.default_rng(0)
    patterns = random.integers(0, 64, (10, 28, 28), np.uint8)
    for split, count in {"train": 6400, "t10k": 1000}.items():
        labels = random.integers(0, 10, count, np.uint8)
        images = patterns[labels] + random.integers(0, 192, (count, 28, 28), np.uint8)
        for kind, array in {"images-idx3": images, "labels-idx1": labels}.items():
            head = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
            (folder / f"{split}-{kind}-ubyte").write_bytes(head + array.tobytes())


def _write_characters(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    characters = np.random.default_rng(0).zipf(1.5, 100_000) % 65
    for split in ("train", "val"):
        characters.astype(np.uint16).tofile(folder / f"{split}.bin")
    (folder / "meta.pkl").write_bytes(pickle.dumps({"vocab_size": 65}))
