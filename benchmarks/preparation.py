"""Preparation: the time and space for question answering and polygons, at two sizes."""

import io
import json
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from tokenizers import ByteLevelBPETokenizer
from transformers import PreTrainedTokenizerFast

from benchmarks.bench import Bench, header, row

WORDS = [f"{a}{b}{c}" for a in "bdfgklmnprst" for b in "aeiou" for c in ("n", "ld", "ster", "ck")]
QUESTIONS = 20  # for each article
SIDE = 1024
# A new process for each size, which imports its libraries before the clock starts.
PREPARE = """
import os, sys
from pathlib import Path
import faster_coco_eval
from transformers import AutoTokenizer
from timetrial.data.source import Source
from timetrial.data.store import encoding, prepare
from timetrial.study.settings import Dataset
from timetrial.study.workload import Workload
task, model = sys.argv[1:]
more = {"sequence_length": 384, "pretrained": False} if task == "question-answering" else {}
workload = Workload(task=task, model=model, dataset="mine", **more)
source = Source.of(workload, Dataset(path=Path("files").absolute()), Path("data"))
start = sum(os.times()[:4])
samples = sum(split.samples for split in source.prepare().facts.splits.values())
print(samples, sum(os.times()[:4]) - start)
"""


def measure(bench: Bench) -> None:
    folder = bench.folder / "preparation"
    reader = "question-answering", str(_tokenizer(folder / "model"))
    drawer = "segmentation", "unet"
    cases: dict[str, tuple[tuple[str, str], Callable[[Path], None]]] = {
        "20 articles of 3,000 words": (reader, partial(_articles, 20, 3_000)),
        "200 articles of 3,000 words": (reader, partial(_articles, 200, 3_000)),
        "20 articles of 30,000 words": (reader, partial(_articles, 20, 30_000)),
        "50 images with 50 polygons each": (drawer, partial(_polygons, 50, 50)),
        "500 images with 50 polygons each": (drawer, partial(_polygons, 500, 50)),
        "50 images with 500 polygons each": (drawer, partial(_polygons, 50, 500)),
    }
    header("input", "its MB", "samples", "CPU seconds", "prepared MB")
    for number, (name, (workload, write)) in enumerate(cases.items()):
        place = folder / str(number)
        (place / "files").mkdir(parents=True)
        write(place / "files")
        command = [sys.executable, "-c", PREPARE, *workload]
        samples, seconds = subprocess.check_output(command, cwd=place, text=True).split()
        given, prepared = _megabytes(place / "files"), _megabytes(place / "data")
        row(name, given, f"{int(samples):,}", f"{float(seconds):.1f}", prepared)


def _tokenizer(folder: Path) -> Path:
    learner = ByteLevelBPETokenizer()
    learner.train_from_iterator([" ".join(WORDS * 2)], 1000, show_progress=False)
    PreTrainedTokenizerFast(tokenizer_object=learner._tokenizer).save_pretrained(folder)
    (folder / "config.json").write_text('{"model_type": "llama"}')
    return folder


def _articles(count: int, words: int, folder: Path) -> None:
    """In SQuAD's layout, half for training and half for validation."""
    random = np.random.RandomState(0)
    for split in ("train", "dev"):
        paragraphs = []
        for _ in range(count // 2):
            text = random.choice(WORDS, words).tolist()
            questions = [
                {"question": f"What follows {text[n]}?", "answers": [" ".join(text[n + 1 : n + 4])]}
                for n in random.randint(0, words - 4, QUESTIONS)
            ]
            paragraphs.append({"context": " ".join(text), "qas": questions})
        (folder / f"{split}.json").write_text(json.dumps({"data": [{"paragraphs": paragraphs}]}))


def _polygons(count: int, each: int, folder: Path) -> None:
    """In COCO's layout, with outlines of twelve corners that are 20 to 120 pixels across."""
    random = np.random.RandomState(0)
    coarse = Image.fromarray(random.randint(0, 256, (16, 16, 3), np.uint8))
    coarse.resize((SIDE, SIDE)).save(photograph := io.BytesIO(), "JPEG")
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    circle = np.stack([np.cos(angles), np.sin(angles)], 1)
    images = [{"id": number, "file_name": f"{number}.jpg"} for number in range(count)]
    annotations = []
    for number in range(count):
        (folder / f"{number}.jpg").write_bytes(photograph.getvalue())
        for _ in range(each):
            corners = (random.uniform(60, SIDE - 60, 2) + circle * random.uniform(10, 60)).round(1)
            annotations.append(
                {
                    "image_id": number,
                    "category_id": random.randint(3),
                    "bbox": [*corners.min(0), *np.ptp(corners, axis=0).round(1)],
                    "segmentation": [corners.ravel().tolist()],
                }
            )
    categories = [{"id": number, "name": name} for number, name in enumerate("abc")]
    document = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "labels.json").write_text(json.dumps(document))


def _megabytes(folder: Path) -> str:
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    return f"{size / 1e6:.1f}"
