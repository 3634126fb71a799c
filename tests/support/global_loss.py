"""Run under torchrun: print each model's loss for one batch, whole and divided among the ranks."""

import json

import numpy as np
import torch
import torch.distributed as dist
from PIL import Image

from feeding import model_for
from made_up import noise
from timetrial.data.store.images import IGNORED_PIXEL, Objects, Sample
from timetrial.measure.distributed import with_divisors
from timetrial.study.workload import Workload
from timetrial.tasks._shared.augmentation import View
from timetrial.tasks.base import load_task


def sample(objects):
    """The fewer objects, the fewer pixels count too."""
    boxes = np.array([[4.0 * n, 3, 4 * n + 9, 20] for n in range(objects)]).reshape(-1, 4)
    mask = np.full((32, 32), IGNORED_PIXEL, np.int16)
    mask[: 1 + 6 * objects] = objects % 2
    labels = np.zeros(objects, np.int64)
    return Sample(
        Image.fromarray(noise(objects, 32, 32)), 0, Objects(boxes, labels, labels > 0), mask
    )


@torch.no_grad()
def losses(samples, ranks=1):
    found = {}
    for task_name, name in (("detection", "detr"), ("segmentation", "unet")):
        task = load_task(task_name)
        torch.manual_seed(0)
        workload = Workload(task=task_name, model=name, backbone="resnet18", dataset="x")
        model = model_for(workload, 2, (32, 32)).eval()  # no dropout, and fixed BatchNorm
        batch = task.collate(samples, [View((32, 32))] * len(samples), training=True)
        found[name] = task.loss(model, *with_divisors(task, model, [batch], ranks)).item()
    return found


if __name__ == "__main__":
    batch = [sample(0), sample(5)]
    whole = losses(batch)
    dist.init_process_group("gloo")
    shares = [None, None]
    dist.all_gather_object(shares, losses([batch[dist.get_rank()]], 2))
    if dist.get_rank() == 0:
        print(json.dumps([whole, {name: np.mean([s[name] for s in shares]) for name in whole}]))
    dist.destroy_process_group()
