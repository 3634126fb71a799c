"""The hours from a default `timetrial time`, against two whole epochs run by hand."""

import io
import os
import shlex
import sys
from pathlib import Path
from statistics import fmean

import numpy as np
from PIL import Image

from benchmarks.bench import Bench, header, row, seconds_of
from timetrial.analysis.tables import read_table
from timetrial.records.store import read_records

EPOCHS = 2
TIMM = (
    "--data-dir images --model resnet10t --img-size 32 --num-classes 10 -b 16 -j 1 --device cpu "
    f"--no-prefetcher --epochs {EPOCHS} --warmup-epochs 0 --output out"
)
TRAINER = f"""
import random, torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments
random.seed(0)
rows = [dict(input_ids=[1] * random.randint(8, 200), labels=n % 2) for n in range(8000)]
def collate(rows):
    tokens = [torch.tensor(row["input_ids"]) for row in rows]
    labels = torch.tensor([row["labels"] for row in rows])
    return dict(input_ids=torch.nn.utils.rnn.pad_sequence(tokens, True), labels=labels)
size = dict(hidden_size=64, num_hidden_layers=2, num_attention_heads=2, intermediate_size=256)
model = BertForSequenceClassification(BertConfig(vocab_size=99, **size))
arguments = TrainingArguments(
    "out", num_train_epochs={EPOCHS}, train_sampling_strategy="group_by_length", use_cpu=True,
    eval_strategy="epoch", save_strategy="epoch", per_device_train_batch_size=8, report_to="none",
)
Trainer(model, arguments, collate, rows, rows[:4000]).train()
"""
LIGHTNING = f"""
import sys, lightning, torch, torchvision
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torchvision.models.resnet18(num_classes=10)
    def training_step(self, batch, _):
        return torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1])
    def validation_step(self, batch, _):
        self.log("loss", self.training_step(batch, _))
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)
def loader(size, **keys):
    data = torchvision.datasets.FakeData(size, (3, 32, 32), 10, torchvision.transforms.ToTensor())
    return torch.utils.data.DataLoader(data, 16, **keys)
best = lightning.pytorch.callbacks.ModelCheckpoint(monitor="loss", save_last=True)
trainer = lightning.Trainer(accelerator="cpu", max_epochs={EPOCHS}, callbacks=[best])
size = int(sys.argv[1])
trainer.fit(Model(), loader(size, shuffle=True), loader(size // 2))
"""


def measure(bench: Bench) -> None:
    folder = bench.folder / "jobs"
    folder.mkdir()
    (folder / "trainer.py").write_text(TRAINER)
    (folder / "project.py").write_text(LIGHTNING)
    jobs = {"Trainer": "trainer.py", "Lightning": "project.py 9600"}
    if script := os.environ.get("TIMM_TRAIN"):
        _write_images(folder / "images")
        jobs["timm"] = f"{shlex.quote(script)} {TIMM}"
    else:
        print("Skipped timm: set TIMM_TRAIN to the path of its train.py.\n")
    header("script", "timetrial", "by hand", "ratio", "steps", "epoch's end", "a run", "doubts")
    for name, line in jobs.items():
        _compare(name, [sys.executable, *shlex.split(line)], folder)
    _compare("Lightning, longer", [sys.executable, "project.py", "96000"], folder, by_hand=False)


def _compare(name: str, words: list[str], folder: Path, by_hand: bool = True) -> None:
    """Both times leave out the script's start-up, as the hours of a `job` do."""
    before = set(folder.glob("results/*"))
    seconds_of([sys.executable, "-m", "timetrial", "time", "--device=cpu", "--", *words], folder)
    (results,) = set(folder.glob("results/*")) - before
    runs = read_records(results / "runs").live
    (found,) = read_table(results, "speedup").itertuples()
    ours = EPOCHS * found.epoch_steps * runs[0].effective.global_batch / found.samples_per_second
    cells = ["", ""]
    if by_hand:
        true = seconds_of(words, folder) - fmean(run.clocks.startup for run in runs)
        cells = [f"{true:.0f} s", f"{ours / true:.2f}"]
    end = f"{found.epoch_end_seconds:.1f} s"
    starts = sorted(run.started.timestamp() for run in runs)
    a_run = f"{np.diff(starts).max():.0f} s"
    steps = f"{found.timed_steps} of {found.epoch_steps}"
    row(name, f"{ours:.0f} s", *cells, steps, end, a_run, found.doubts)


def _write_images(folder: Path) -> None:
    picture = io.BytesIO()
    pixels = np.random.default_rng(0).integers(0, 256, (48, 48, 3), np.uint8)
    Image.fromarray(pixels).save(picture, "jpeg")
    for split, count in {"train": 14_000, "validation": 7000}.items():
        for number in range(count):
            file = folder / split / str(number % 10) / f"{number}.jpg"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(picture.getvalue())
