"""The table of tasks and their metrics. A new task is one row here and one file in tasks/."""

from dataclasses import dataclass

from timetrial.study.modalities import Images, Modality, Speech, Text, TextExamples, TextPairs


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
    annotation: str  # what a dataset must have for it, such as labels, boxes, masks or text
    metric: str
    modality: Modality


METRICS = {
    "top1": Metric("top-1", higher_is_better=True, is_fraction=True),
    "map": Metric("mAP", higher_is_better=True, is_fraction=True),
    "miou": Metric("mIoU", higher_is_better=True, is_fraction=True),
    "masked_accuracy": Metric("masked accuracy", higher_is_better=True, is_fraction=True),
    "perplexity": Metric("perplexity", higher_is_better=False, is_fraction=False),
    "accuracy": Metric("accuracy", higher_is_better=True, is_fraction=True),
    "f1": Metric("F1", higher_is_better=True, is_fraction=True),
    "chrf": Metric("chrF", higher_is_better=True, is_fraction=True),
    "wer": Metric("WER", higher_is_better=False, is_fraction=True),  # insertions can take it past 1
}
TASKS = {
    "classification": TaskInfo("Classification", "labels", "top1", Images(longest_side=224)),
    "detection": TaskInfo("Detection", "boxes", "map", Images(longest_side=800)),
    "segmentation": TaskInfo("Segmentation", "masks", "miou", Images(longest_side=512)),
    "masked-lm": TaskInfo("Masked LM", "text", "masked_accuracy", Text(30522, masked=True)),
    "causal-lm": TaskInfo("Causal LM", "text", "perplexity", Text(50257)),
    "text-classification": TaskInfo(
        "Text classification", "labelled-text", "accuracy", TextExamples()
    ),
    "question-answering": TaskInfo("Question answering", "questions", "f1", TextExamples()),
    "seq2seq": TaskInfo("Seq2seq", "pairs", "chrf", TextPairs()),
    "speech-recognition": TaskInfo("Speech recognition", "speech", "wer", Speech()),
}

# What other tools call these tasks, for a suggestion.
OTHER_NAMES = {
    **dict.fromkeys(["generation", "text-generation", "clm", "chat", "sft"], "causal-lm"),
    **dict.fromkeys(["fill-mask", "mlm"], "masked-lm"),
    **dict.fromkeys(["translation", "summarization", "text2text-generation"], "seq2seq"),
    **dict.fromkeys(["sequence-classification", "sentiment-analysis"], "text-classification"),
    **dict.fromkeys(["asr", "automatic-speech-recognition"], "speech-recognition"),
    "qa": "question-answering",
}
