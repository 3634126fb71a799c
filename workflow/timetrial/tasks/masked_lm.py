"""Masked-token prediction with BERT or any Hugging Face model, scored on the hidden tokens."""

from typing import Any

import numpy as np
import torch
from torch import nn
from transformers import AutoModelForMaskedLM, BertForMaskedLM

from timetrial.data.store.tokens import Tokens
from timetrial.tasks._shared.output_layer import LeanOutput
from timetrial.tasks._shared.token_prediction import TokenPrediction
from timetrial.tasks.base import Content, Task
from timetrial.tasks.models.auto import auto_model
from timetrial.tasks.models.config import ModelConfig
from timetrial.tasks.models.huggingface import language_model
from timetrial.tasks.models.user import UserLanguageModel

PREDICTED_SHARE = 0.15
SIZES = {
    "bert": {},
    "bert-large": {
        "num_hidden_layers": 24,
        "hidden_size": 1024,
        "num_attention_heads": 16,
        "intermediate_size": 4096,
    },
}


class HiddenTokens(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
        """Predict the tokens at `places`. Only those go through the costly output head."""
        body = self.model.bert  # call its layers: compiled, its forward rules out flash attention
        states = body.encoder(body.embeddings(input_ids=tokens)).last_hidden_state
        return self.model.cls(states.take_along_dim(places[..., None], dim=1))


class AutoHiddenTokens(LeanOutput):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.model = auto_model(AutoModelForMaskedLM, config)
        self._places: torch.Tensor | None = None
        if layer := self.model.get_output_embeddings():
            layer.register_forward_pre_hook(self._select)

    def forward(self, tokens: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
        self._places = places[..., None]
        logits = self.model(input_ids=tokens).logits
        is_selected = logits.shape[1] < tokens.shape[1]  # some models never call that layer
        return logits if is_selected else logits.take_along_dim(self._places, dim=1)

    def _select(self, _: nn.Module, given: tuple[torch.Tensor]) -> torch.Tensor | None:
        if self.is_lean and self._places is not None and given[0].ndim == 3:
            return given[0].take_along_dim(self._places, dim=1)
        return None


class MaskedLM(TokenPrediction):
    accuracy_name = "masked_accuracy"

    def build(self, config: ModelConfig) -> nn.Module:
        if config.file:
            return UserLanguageModel(config)
        if config.auto:
            return AutoHiddenTokens(config)
        return HiddenTokens(language_model(BertForMaskedLM, SIZES, config))

    def collate(
        self, rows: np.ndarray, seeds: np.ndarray, split: Tokens, training: bool
    ) -> Content:
        """Mask 15% of the tokens. As in BERT's paper, training keeps 10% of those and swaps 10%.

        Evaluation masks them all, so that a model cannot score by copying its input.
        """
        inner = rows.shape[1] - 2  # between [CLS] and [SEP]
        count = max(1, round(inner * PREDICTED_SHARE))
        # PCG64's raw numbers are the same in every version of NumPy.
        draws = inner + 2 * count
        raw = np.stack([np.random.PCG64(seed).random_raw(draws) for seed in seeds.tolist()])
        ranks, dice, swaps = np.split((raw >> 1).astype(np.int64), [inner, inner + count], axis=1)
        places = 1 + ranks.argsort(axis=1)[:, :count]
        truth = np.take_along_axis(rows, places, axis=1)
        shown = np.full_like(truth, split.mask_token)
        if training:
            keep = dice % 10 == 0
            swap = dice % 10 == 1
            shown = np.select([keep, swap], [truth, swaps % len(split.counts)], shown)
        np.put_along_axis(rows, places, shown, axis=1)
        arrays = {"tokens": rows, "places": places, "truth": truth}
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def predict(self, model: nn.Module, batch: Content) -> tuple[torch.Tensor, torch.Tensor]:
        return model(batch["tokens"], batch["places"]), batch["truth"]


TASK: Task = MaskedLM()
