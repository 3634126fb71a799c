"""What the two language tasks share: models from transformers, and scores over tokens."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from transformers.utils import logging

from timetrial.data.download import WEIGHTS_FILE
from timetrial.data.tokens import Tokens
from timetrial.study.errors import InputError, about, require_choice
from timetrial.study.workload import Workload
from timetrial.tasks.parts.arguments import require_known
from timetrial.tasks.parts.own_models import OwnModel, own_loss
from timetrial.tasks.parts.shape import Shape


class Guesses(NamedTuple):
    """One sample's share of the scores."""

    truth: np.ndarray
    surprise: float  # the summed cross-entropy
    hits: int


class OwnLanguageModel(OwnModel):
    def forward(self, tokens: torch.Tensor, places: torch.Tensor | None = None) -> torch.Tensor:
        """At the hidden places, or else at all that have a next token."""
        samples, length = tokens.shape
        logits = self.logits(tokens, samples=samples, tokens=length, vocabulary=self.classes)
        return logits[:, :-1] if places is None else logits.take_along_dim(places[..., None], dim=1)


def language_model(
    architecture: Any, sizes: Mapping[str, Mapping[str, int]], workload: Workload, shape: Shape
) -> Any:
    """`sizes` has each name's changes to the library's defaults. The first takes any weights."""
    with about("model: "):
        size = sizes[require_choice(workload.model, sizes, "model")]
    settings = architecture.config_class
    require_known(workload.model_args, [*settings.__annotations__, *settings.attribute_map])
    logging.set_verbosity_error()  # it warns of tokens and heads that are not used here
    if shape.weights:
        if shape.weights.name != WEIGHTS_FILE:
            raise InputError(f"weights: name the {WEIGHTS_FILE} that `save_pretrained` writes.")
        saved = settings.get_config_dict(shape.weights.parent)[0]
        if saved.get("model_type") != settings.model_type or not size.items() <= saved.items():
            raise InputError(
                f"weights: they are not for '{workload.model}'. Change one of the two."
            )
        config = settings.from_dict(saved | workload.model_args)
    else:
        config = settings(**{**size, **workload.model_args})
    if workload.sequence_length > config.max_position_embeddings:
        raise InputError(
            f"sequence_length: '{workload.model}' has {config.max_position_embeddings} positions. "
            "Lower it, or raise 'max_position_embeddings' in 'model_args'."
        )
    config.use_cache = False
    if not shape.weights:
        return architecture(config)
    logging.disable_progress_bar()
    model, found = architecture.from_pretrained(
        shape.weights.parent, config=config, dtype=torch.float32, output_loading_info=True
    )
    if missing := sorted(found["missing_keys"]):
        raise InputError(
            f"weights: they have no '{missing[0]}'. Name the weights of a whole language model."
        )
    return model


def token_loss(model: torch.nn.Module, logits: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    """Every sample has the same number of tokens, so a mean of means is the global mean."""
    return (own_loss(model) or cross_entropy)(logits.flatten(0, 1), truth.flatten())


def guesses(logits: torch.Tensor, truth: torch.Tensor) -> list[Guesses]:
    """Read from the device once for the batch. One sample at a time is in float32."""
    surprises = torch.stack(
        [
            cross_entropy(each.float(), tokens, reduction="sum")
            for each, tokens in zip(logits, truth, strict=True)
        ]
    )
    hits = (logits.argmax(2) == truth).sum(1)
    return list(map(Guesses, truth.cpu().numpy(), surprises.tolist(), hits.tolist()))


def token_scores(results: Sequence[Guesses], split: Tokens, accuracy: str) -> dict[str, Any]:
    """Beside the model's, those of a guess from how often each token occurs in training."""
    truth = np.concatenate([result.truth for result in results])
    shares = (split.counts + 1) / (split.counts + 1).sum()
    return {
        "perplexity": _perplexity(sum(result.surprise for result in results) / len(truth)),
        accuracy: sum(result.hits for result in results) / len(truth),
        "unigram_perplexity": _perplexity(-np.log(shares[truth]).mean()),
        "unigram_accuracy": float((truth == shares.argmax()).mean()),
    }


def _perplexity(surprise: float) -> float | None:
    return math.exp(surprise) if surprise < 700 else None  # beyond that, a float overflows
