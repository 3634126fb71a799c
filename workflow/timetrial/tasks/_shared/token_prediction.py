"""The loss and the scores of both language tasks."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from timetrial.data.store.examples import IGNORED
from timetrial.data.store.tokens import Tokens
from timetrial.tasks.base import Content, Scores, TextTask
from timetrial.tasks.models.user import user_loss


class TokenResults(NamedTuple):
    """What evaluation keeps of one sample."""

    truth: np.ndarray
    loss: float  # the summed cross-entropy
    hits: int


class TokenPrediction(TextTask):
    accuracy_name: str  # what the task calls the share of tokens that it predicts correctly

    @abstractmethod
    def predict(self, model: nn.Module, batch: Content) -> tuple[torch.Tensor, torch.Tensor]:
        """Run the model, and return its logits with the tokens that they should predict."""

    def loss(self, model: nn.Module, batch: Content) -> torch.Tensor:
        """The mean over tokens. Only chats have a `divisor`, since their lengths differ."""
        logits, truth = self.predict(model, batch)
        mean = (user_loss(model) or cross_entropy)(logits.flatten(0, 1), truth.flatten())
        return mean * (truth != IGNORED).sum() / batch["divisor"] if "divisor" in batch else mean

    def evaluate(self, model: nn.Module, batch: Content) -> list[TokenResults]:
        """Score a batch, converting one sample at a time to float32 to save memory."""
        logits, truth = self.predict(model, batch)
        pairs = zip(logits, truth, strict=True)
        losses = torch.stack([cross_entropy(x.float(), y, reduction="sum") for x, y in pairs])
        hits = (logits.argmax(2) == truth).sum(1)
        return list(map(TokenResults, truth.cpu().numpy(), losses.tolist(), hits.tolist()))

    def score(self, results: Sequence[TokenResults], split: Tokens) -> Scores:
        """The model's scores, and those of a unigram model as a baseline."""
        truth = np.concatenate([result.truth for result in results])
        truth = truth[truth != IGNORED]
        shares = (split.counts + 1) / (split.counts + 1).sum()
        return {
            "perplexity": _perplexity(sum(result.loss for result in results) / len(truth)),
            self.accuracy_name: sum(result.hits for result in results) / len(truth),
            "unigram_perplexity": _perplexity(-np.log(shares[truth]).mean()),
            "unigram_accuracy": float((truth == shares.argmax()).mean()),
        }


def _perplexity(loss: float) -> float | None:
    return math.exp(loss) if loss < 700 else None  # beyond that, a float overflows
