"""The scripts that people write: timm's loader and optimiser factory, and torchvision loops.

They train the same models as timetrial, on the same files, and log nothing.
"""

import json
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, create_dataset, create_loader
from timm.optim import create_optimizer_v2
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset
from torchvision import tv_tensors
from torchvision.transforms import v2

from benchmarks.turns import Train
from timetrial.launch.resolve import run_config
from timetrial.measure.compiling import compile_model
from timetrial.study.spec import Spec
from timetrial.study.workload import Workload
from timetrial.tasks.base import load_task

GPU_EPOCH = 100_000  # images


@dataclass(frozen=True)
class Options:
    workers: int | None = None  # the library's default: 1 for timm, 0 for a DataLoader
    fused: bool = False
    channels_last: bool = False
    gpu_switches: bool = False  # TF32, cuDNN autotuning and pinning
    compile: bool = False
    bf16: bool = False


def training(spec: Spec, files: Path, options: Options) -> Train:
    workload = spec.workload
    device = torch.device(spec.target.device)
    torch.set_num_threads(spec.target.threads)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.benchmark = options.gpu_switches
    layout = torch.channels_last if options.channels_last else torch.contiguous_format
    torch.manual_seed(0)
    model = (
        load_task(workload.task)
        .build(run_config(spec).model)
        .to(device, memory_format=layout)
        .train()
    )
    if options.compile:
        compile_model(model, static=True)
    settings = {"lr": 1e-4, "weight_decay": 0.01, **({"fused": True} if options.fused else {})}
    if workload.task == "classification":
        loader = timm_loader(workload, files / "train", device, options)
        optimizer = create_optimizer_v2(model, "adamw", **settings)
    else:
        loader = torchvision_loader(workload, files, options)
        optimizer = torch.optim.AdamW(model.parameters(), **settings)

    def step(images: torch.Tensor, truth: Any) -> None:
        images = images.to(device, non_blocking=device.type == "cuda", memory_format=layout)
        with torch.autocast(device.type, torch.bfloat16, enabled=options.bf16):
            if workload.task == "detection":
                loss = model(images, [{k: v.to(device) for k, v in t.items()} for t in truth])
            else:
                loss = cross_entropy(model(images), truth.to(device, non_blocking=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return timed(loader, step, device)


def timed(loader: Iterable[Any], step: Callable[..., object], device: torch.device) -> Train:
    def epochs() -> Iterator[Any]:
        while True:
            yield from loader

    batches = epochs()
    wait = torch.get_device_module(device).synchronize

    def train(steps: int) -> float:
        wait()
        start = time.perf_counter()
        for batch in islice(batches, steps):
            step(*batch)
        wait()
        return time.perf_counter() - start

    return train


def timm_loader(workload: Workload, folder: Path, device: torch.device, options: Options) -> Any:
    """With timetrial's augmentation, and so without timm's default colour jitter."""
    workers = 1 if options.workers is None else options.workers
    dataset = create_dataset("", root=str(folder))
    if device.type != "cpu":  # or it would start an epoch every few steps, unlike a real job
        dataset.reader.samples *= GPU_EPOCH // len(dataset) + 1
    return create_loader(
        dataset,
        input_size=(3, *workload.image_size),
        batch_size=workload.batch_size,
        is_training=True,
        scale=(workload.crop, 1),
        ratio=(3 / 4, 4 / 3) if workload.crop < 1 else (1, 1),
        hflip=0.5 if workload.flip else 0,
        color_jitter=None,
        num_workers=workers,
        persistent_workers=workers > 0,
        pin_memory=options.gpu_switches,
        device=device,
    )


def torchvision_loader(workload: Workload, files: Path, options: Options) -> DataLoader[Any]:
    transform = v2.Compose(
        [
            v2.Resize(workload.image_size),
            v2.ToImage(),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD),
        ]
    )
    has_boxes = workload.task == "detection"
    return DataLoader(
        (Boxes if has_boxes else Masks)(files, transform),
        workload.batch_size,
        shuffle=True,
        drop_last=True,
        num_workers=options.workers or 0,
        persistent_workers=bool(options.workers),
        pin_memory=options.gpu_switches,
        collate_fn=_with_lists_of_boxes if has_boxes else None,
    )


class Boxes(Dataset[Any]):
    def __init__(self, files: Path, transform: v2.Transform) -> None:
        coco = json.loads((files / "instances_train.json").read_text())
        objects = {image["id"]: [] for image in coco["images"]}
        for found in coco["annotations"]:
            objects[found["image_id"]].append(found)
        self.samples = [(files / i["file_name"], objects[i["id"]]) for i in coco["images"]]
        self.transform = transform

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> Any:
        path, objects = self.samples[index]
        image = Image.open(path).convert("RGB")
        corners = [[x, y, x + w, y + h] for x, y, w, h in (found["bbox"] for found in objects)]
        image, boxes = self.transform(
            image,
            tv_tensors.BoundingBoxes(
                corners, format="XYXY", canvas_size=image.size[::-1], dtype=torch.float32
            ),
        )
        labels = torch.tensor([found["category_id"] for found in objects])
        return image, {"boxes": boxes.as_subclass(torch.Tensor), "labels": labels}


def _with_lists_of_boxes(samples: list[Any]) -> tuple[torch.Tensor, list[Any]]:
    return torch.stack([image for image, _ in samples]), [target for _, target in samples]


class Masks(Dataset[Any]):
    def __init__(self, files: Path, transform: v2.Transform) -> None:
        self.files = files
        self.transform = transform
        self.names = sorted(path.name for path in (files / "images/train").iterdir())

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> Any:
        name = f"train/{self.names[index]}"
        image = Image.open(self.files / "images" / name).convert("RGB")
        image, mask = self.transform(
            image, tv_tensors.Mask(Image.open(self.files / "masks" / name))
        )
        return image, mask[0].long()
