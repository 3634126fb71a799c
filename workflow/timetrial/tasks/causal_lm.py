"""Next-token prediction on text or on the answers in chats, scored by perplexity."""

import math
from typing import Any

import numpy as np
import torch
from torch import nn
from transformers import MODEL_FOR_MASKED_LM_MAPPING, AutoModelForCausalLM, GPT2LMHeadModel

from timetrial.common.errors import InputError
from timetrial.data.store.examples import IGNORED, Selection
from timetrial.data.store.tokens import Tokens
from timetrial.tasks._shared.output_layer import LeanOutput, ends_in_a_plain_layer, summed_loss
from timetrial.tasks._shared.token_prediction import TokenPrediction
from timetrial.tasks.base import Content, Task
from timetrial.tasks.models.auto import auto_model
from timetrial.tasks.models.config import ModelConfig
from timetrial.tasks.models.huggingface import language_model
from timetrial.tasks.models.user import UserLanguageModel

SIZES = {
    "gpt2": {},
    "gpt2-medium": {"n_layer": 24, "n_embd": 1024, "n_head": 16},
    "gpt2-large": {"n_layer": 36, "n_embd": 1280, "n_head": 20},
}


class NextTokens(LeanOutput):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        model.set_attn_implementation("sdpa")  # which is causal without being given a mask

    def forward(
        self, tokens: torch.Tensor, truth: torch.Tensor | None = None, scored: int | None = None
    ) -> torch.Tensor:
        """The logits, or with `truth` the summed loss."""
        body = self.model.transformer  # its own forward pass waits for the device
        states = body.drop(body.wte(tokens) + body.wpe.weight[: tokens.shape[1]])
        for block in body.h:
            output = block(states)
            states = output[0] if isinstance(output, tuple) else output  # a tuple in older versions
        states = body.ln_f(states)[:, :-1]  # the last has nothing to predict
        if truth is None:
            return self.model.lm_head(states)
        return summed_loss(self.model.lm_head, states, truth, scored, self.in_chunks)


class AutoNextTokens(LeanOutput):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.model = auto_model(AutoModelForCausalLM, config)
        kind = self.model.config
        if type(kind) in MODEL_FOR_MASKED_LM_MAPPING and not kind.is_decoder:
            raise InputError(
                f"model: a '{kind.model_type}' model sees later tokens. Did you mean 'masked-lm'?"
            )

    def allows_lean_output(self) -> bool:
        return ends_in_a_plain_layer(self.model)

    def forward(
        self,
        tokens: torch.Tensor,
        positions: torch.Tensor | None = None,
        truth: torch.Tensor | None = None,
        scored: int | None = None,
    ) -> torch.Tensor:
        """The logits, or with `truth` the summed loss.

        Where the positions start again, transformers keeps attention from reaching back.
        """
        packed = {} if positions is None else {"position_ids": positions}
        if truth is None:
            return self.model(input_ids=tokens, **packed).logits[:, :-1]
        states = self.model.get_decoder()(input_ids=tokens, **packed)[0][:, :-1]
        return summed_loss(
            self.model.get_output_embeddings(), states, truth, scored, self.in_chunks
        )


class CausalLM(TokenPrediction):
    accuracy_name = "accuracy"

    def build(self, config: ModelConfig) -> nn.Module:
        if config.file:
            return UserLanguageModel(config)
        if config.auto:
            return AutoNextTokens(config)
        return NextTokens(language_model(GPT2LMHeadModel, SIZES, config))

    def collate(
        self, rows: np.ndarray, seeds: np.ndarray, split: Tokens, training: bool
    ) -> Content:
        return {"tokens": torch.from_numpy(rows)}

    def arrays(self, samples: Selection) -> dict[str, Any]:
        """Make a batch of chats. It needs no mask, since no token sees the padding after it."""
        truth = samples.padded("truth", IGNORED)
        scored = _rounded_count(samples) if samples.split.few_lengths else _count(truth)
        return {"tokens": samples.padded("tokens"), "truth": truth, "scored": scored}

    def loss(self, model: nn.Module, batch: Content) -> torch.Tensor:
        if not getattr(getattr(model, "module", model), "is_lean", False):  # DDP wraps it
            return super().loss(model, batch)
        inputs, truth = _inputs_and_truth(batch)
        summed = model(*inputs, truth=truth, scored=batch.get("scored"))
        return summed / batch.get("divisor", truth.numel())

    def loss_count(self, model: nn.Module, batch: Content) -> torch.Tensor | None:
        return (batch["truth"][:, 1:] != IGNORED).sum() if "truth" in batch else None

    def predict(self, model: nn.Module, batch: Content) -> tuple[torch.Tensor, torch.Tensor]:
        inputs, truth = _inputs_and_truth(batch)
        return model(*inputs), truth


def _inputs_and_truth(batch: Content) -> tuple[list[torch.Tensor], torch.Tensor]:
    inputs = [batch[name] for name in ("tokens", "positions") if name in batch]
    return inputs, batch["truth" if "truth" in batch else "tokens"][:, 1:]


def _count(truth: np.ndarray) -> int:
    return int((truth[:, 1:] != IGNORED).sum())


def _rounded_count(samples: Selection) -> int:
    """Enough for each micro-batch of the step, in quarters of one, so that few graphs serve."""
    everyones = samples.indices if samples.global_batch is None else samples.global_batch
    truth = samples._replace(indices=everyones).padded("truth", IGNORED)
    parts = np.array_split(truth, math.ceil(len(truth) / len(samples.indices)))
    quarter = math.ceil(parts[0].size / 4)
    return quarter * math.ceil(max(map(_count, parts)) / quarter)


TASK: Task = CausalLM()
