"""Find the answer to a question in a paragraph, with any Hugging Face model. It is scored by F1."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torchmetrics.functional.text import squad
from transformers import AutoModelForQuestionAnswering

from timetrial.data.store.examples import Examples, Selection
from timetrial.tasks._shared.text_inputs import model_inputs, text_arrays
from timetrial.tasks.base import Content, ExampleTask, Scores, Task
from timetrial.tasks.models.auto import auto_model
from timetrial.tasks.models.config import ModelConfig

LONGEST_ANSWER = 30  # in tokens, as in BERT's own script


class Span(NamedTuple):
    """The best answer in one window."""

    logit: float
    first: int
    last: int


class Reader(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.model = auto_model(AutoModelForQuestionAnswering, config, {"num_labels": 2})

    def forward(self, **inputs: torch.Tensor) -> torch.Tensor:
        """The logits of the answer's first and last token, with shape (samples, tokens, 2)."""
        output = self.model(**inputs)
        return torch.stack([output.start_logits, output.end_logits], 2)


class QuestionAnswering(ExampleTask):
    def build(self, config: ModelConfig) -> nn.Module:
        return Reader(config)

    def arrays(self, samples: Selection) -> dict[str, Any]:
        in_context = samples.padded("starts", -1) >= 0
        return text_arrays(samples) | {"span": samples.padded("span"), "in_context": in_context}

    def loss(self, model: nn.Module, batch: Content) -> torch.Tensor:
        return cross_entropy(model(**model_inputs(batch)), batch["span"])

    def evaluate(self, model: nn.Module, batch: Content) -> list[Span]:
        logits = model(**model_inputs(batch)).float()
        firsts, lasts = logits.masked_fill(~batch["in_context"][..., None], -torch.inf).unbind(2)
        width = firsts.shape[1]
        allowed = firsts.new_ones(width, width, dtype=torch.bool).triu().tril(LONGEST_ANSWER - 1)
        sums = (firsts[:, :, None] + lasts[:, None, :]).masked_fill(~allowed, -torch.inf)
        best, places = sums.flatten(1).max(1)
        pairs = zip(best.tolist(), places.tolist(), strict=True)
        return [Span(logit, *divmod(place, width)) for logit, place in pairs]

    def score(self, results: Sequence[Span], split: Examples) -> Scores:
        found = answers(results, split)
        scores = squad(
            [{"id": str(n), "prediction_text": text} for n, (text, _) in enumerate(found)],
            [{"id": str(n), "answers": {"text": truth}} for n, (_, truth) in enumerate(found)],
        )
        return {name: scores[name].item() / 100 for name in ("f1", "exact_match")}


def answers(results: Sequence[Span], split: Examples) -> list[tuple[str, list[str]]]:
    """For each question, the best answer from all of its windows, and the accepted ones."""
    found = []
    first = 0
    for question in split.references["questions"]:
        if first >= len(results):  # a forecast scores only the first samples
            break
        context = split.references["contexts"][question["context"]]
        candidates = []
        for index, span in enumerate(results[first : first + question["windows"]], first):
            start = split.values("starts", index)[span.first]
            end = split.values("ends", index)[span.last]
            candidates.append((span.logit, context[start:end]))
        found.append((max(candidates)[1], question["answers"]))
        first += question["windows"]
    return found


TASK: Task = QuestionAnswering()
