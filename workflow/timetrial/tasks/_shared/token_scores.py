"""The loss and the scores of both language tasks."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from timetrial.data.store.tokens import Tokens
from timetrial.tasks.models.user import user_loss


class TokenResults(NamedTuple):
    """What evaluation keeps of one sample."""

    truth: np.ndarray
    loss: float  # the summed cross-entropy
    hits: int


def token_loss(model: torch.nn.Module, logits: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    """The mean over tokens. It needs no `loss_count`, since all samples have the same length."""
    return (user_loss(model) or cross_entropy)(logits.flatten(0, 1), truth.flatten())


def token_results(logits: torch.Tensor, truth: torch.Tensor) -> list[TokenResults]:
    """Score a batch, converting one sample at a time to float32 to save memory."""
    losses = torch.stack(
        [
            cross_entropy(each.float(), tokens, reduction="sum")
            for each, tokens in zip(logits, truth, strict=True)
        ]
    )
    hits = (logits.argmax(2) == truth).sum(1)
    return list(map(TokenResults, truth.cpu().numpy(), losses.tolist(), hits.tolist()))


def token_scores(results: Sequence[TokenResults], split: Tokens, accuracy: str) -> dict[str, Any]:
    """The model's scores, and those of a unigram model as a baseline."""
    truth = np.concatenate([result.truth for result in results])
    shares = (split.counts + 1) / (split.counts + 1).sum()
    return {
        "perplexity": _perplexity(sum(result.loss for result in results) / len(truth)),
        accuracy: sum(result.hits for result in results) / len(truth),
        "unigram_perplexity": _perplexity(-np.log(shares[truth]).mean()),
        "unigram_accuracy": float((truth == shares.argmax()).mean()),
    }


def _perplexity(loss: float) -> float | None:
    return math.exp(loss) if loss < 700 else None  # beyond that, a float overflows
