"""Start-up: seconds from the launch to the first step, against the libraries alone."""

import subprocess
import sys
import time
from statistics import median

from benchmarks.bench import Bench, header, row
from timetrial.launch.environment import environment
from timetrial.launch.launcher import Launcher
from timetrial.records.store import read_record
from timetrial.study.spec import Spec

PAIRS = 5
# Each imports its libraries and builds the default study's model, with no part of timetrial.
BUILDERS = {
    "resnet18": "import timm; model = timm.create_model('resnet18', num_classes=10)",
    "vit": "import timm; model = timm.create_model('vit_tiny_patch16_224', num_classes=10, "
    "img_size=16, **{arguments})",
    "fasterrcnn": "import timm, torchvision.models.detection as d; "
    "body = timm.create_model('resnet18', features_only=True); body.out_channels = 64; "
    "model = d.FasterRCNN(body, box_head=d.faster_rcnn.TwoMLPHead(64 * 49, 256), "
    "box_predictor=d.faster_rcnn.FastRCNNPredictor(256, 11))",
    "detr": "import timm, transformers as t; model = t.DetrForObjectDetection("
    "t.DetrConfig(backbone='resnet18', num_labels=10, **{arguments}))",
    "unet": "import segmentation_models_pytorch as smp; "
    "model = smp.Unet('resnet18', encoder_weights=None, classes=11)",
    "segformer": "import segmentation_models_pytorch as smp; "
    "model = smp.Segformer('mit_b0', encoder_weights=None, classes=11)",
}
ENDING = "; model.to('{device}'); import os, time; print(time.time(), flush=True); os._exit(0)"


def measure(bench: Bench) -> None:
    header("model", "timetrial", "libraries", "median difference")
    for name, workload in bench.workloads().items():
        spec = bench.spec(workload.model_copy(update={"steps": 1}), trial=True)
        code = (BUILDERS[name] + ENDING).format(arguments=workload.model_args, device=bench.device)
        pairs = [(_ours(spec), _libraries(code, spec)) for _ in range(PAIRS)]
        with_us, alone = map(median, zip(*pairs, strict=True))
        row(name, f"{with_us:.2f}", f"{alone:.2f}", f"{median(a - b for a, b in pairs):+.2f}")


def _ours(spec: Spec) -> float:
    return read_record(Launcher(spec, sys.stderr).launch()).clocks.startup


def _libraries(code: str, spec: Spec) -> float:
    start = time.time()
    output = subprocess.check_output(
        [sys.executable, "-c", code], env=environment(spec, spec.data_dir)
    )
    return float(output) - start
