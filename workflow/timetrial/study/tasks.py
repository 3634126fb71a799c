"""The table of tasks and their metrics. A new task is one row here and one file in tasks/."""

from dataclasses import dataclass

from timetrial.study.modalities import Images, Modality, Text


@dataclass(frozen=True)
class Metric:
    label: str
    higher_is_better: bool
    is_fraction: bool

    def reaches(self, value: float, goal: float) -> bool:
        return value >= goal if self.higher_is_better else value <= goal


@dataclass(frozen=True)
class TaskInfo:
    label: str
    annotation: str  # what a dataset must have for it: labels, boxes, masks or text
    metric: str
    modality: Modality


METRICS = {
    "top1": Metric("top-1", higher_is_better=True, is_fraction=True),
    "map": Metric("mAP", higher_is_better=True, is_fraction=True),
    "miou": Metric("mIoU", higher_is_better=True, is_fraction=True),
    "masked_accuracy": Metric("masked accuracy", higher_is_better=True, is_fraction=True),
    "perplexity": Metric("perplexity", higher_is_better=False, is_fraction=False),
}
TASKS = {
    "classification": TaskInfo("Classification", "labels", "top1", Images(longest_side=224)),
    "detection": TaskInfo("Detection", "boxes", "map", Images(longest_side=800)),
    "segmentation": TaskInfo("Segmentation", "masks", "miou", Images(longest_side=512)),
    "masked-lm": TaskInfo("Masked LM", "text", "masked_accuracy", Text(30522, masked=True)),
    "causal-lm": TaskInfo("Causal LM", "text", "perplexity", Text(50257)),
}
