"""Next-token prediction with GPT-2, scored by perplexity."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn
from transformers import GPT2LMHeadModel

from timetrial.data.tokens import Tokens
from timetrial.study.workload import Workload
from timetrial.tasks.parts.language import (
    Guesses,
    OwnLanguageModel,
    guesses,
    language_model,
    token_loss,
    token_scores,
)
from timetrial.tasks.parts.shape import Shape

ANNOTATION = "text"
METRIC = "perplexity"
VOCABULARY = 50257
MASKED = False

SIZES = {
    "gpt2": {},
    "gpt2-medium": {"n_layer": 24, "n_embd": 1024, "n_head": 16},
    "gpt2-large": {"n_layer": 36, "n_embd": 1280, "n_head": 20},
}


class NextTokens(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        model.set_attn_implementation("sdpa")  # which is causal without being given a mask

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """The library's own pass waits for the device in every step, to look for packed texts."""
        body = self.model.transformer
        states = body.drop(body.wte(tokens) + body.wpe.weight[: tokens.shape[1]])
        for block in body.h:
            output = block(states)
            states = output[0] if isinstance(output, tuple) else output  # a tuple in older versions
        return self.model.lm_head(body.ln_f(states)[:, :-1])  # the last has nothing to predict


def build(workload: Workload, shape: Shape) -> nn.Module:
    if workload.model_file:
        return OwnLanguageModel(workload, shape)
    return NextTokens(language_model(GPT2LMHeadModel, SIZES, workload, shape))


def collate(rows: np.ndarray, seeds: np.ndarray, split: Tokens, training: bool) -> dict[str, Any]:
    return {"tokens": torch.from_numpy(rows)}


def loss(model: nn.Module, batch: dict[str, Any]) -> torch.Tensor:
    return token_loss(model, model(batch["tokens"]), batch["tokens"][:, 1:])


def assess(model: nn.Module, batch: dict[str, Any]) -> list[Guesses]:
    return guesses(model(batch["tokens"]), batch["tokens"][:, 1:])


def score(results: Sequence[Guesses], split: Tokens) -> dict[str, float | None]:
    return token_scores(results, split, "accuracy")
