"""Classify a text, or a pair of texts, with any Hugging Face model. It is scored by accuracy."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torchmetrics.functional.classification import multiclass_accuracy
from transformers import AutoModelForSequenceClassification

from timetrial.data.store.examples import Examples, Selection
from timetrial.tasks._shared.text_inputs import model_inputs, text_arrays
from timetrial.tasks.base import Content, ExampleTask, Scores, Task
from timetrial.tasks.models.auto import auto_model
from timetrial.tasks.models.config import ModelConfig


class Classifier(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        head = {"num_labels": config.classes}
        self.model = auto_model(AutoModelForSequenceClassification, config, head)

    def forward(self, **inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**inputs).logits


class TextClassification(ExampleTask):
    def build(self, config: ModelConfig) -> nn.Module:
        return Classifier(config)

    def arrays(self, samples: Selection) -> dict[str, Any]:
        return text_arrays(samples) | {"labels": samples.padded("label")[:, 0]}

    def loss(self, model: nn.Module, batch: Content) -> torch.Tensor:
        return cross_entropy(model(**model_inputs(batch)), batch["labels"])

    def evaluate(self, model: nn.Module, batch: Content) -> list[list[int]]:
        """The predicted and the true class of each sample."""
        predicted = model(**model_inputs(batch)).argmax(1)
        return torch.stack([predicted, batch["labels"]], 1).tolist()

    def score(self, results: Sequence[list[int]], split: Examples) -> Scores:
        predicted, truth = torch.tensor(results).T
        return {"accuracy": multiclass_accuracy(predicted, truth, average="micro").item()}


TASK: Task = TextClassification()
