"""Any model that transformers' Auto classes build, whole or with LoRA. Remote code never runs."""

from typing import Any

import torch
from transformers import AutoConfig
from transformers.utils import logging

from timetrial.common.errors import InputError, about, require_choice
from timetrial.tasks.models.config import ModelConfig


def auto_model(auto_class: Any, wanted: ModelConfig) -> Any:
    auto = wanted.auto
    assert auto
    logging.set_verbosity_error()  # it warns of heads that are not used here
    logging.disable_progress_bar()
    config, options = _config(wanted), {"dtype": torch.float32, "trust_remote_code": False}
    if type(config) not in auto_class._model_mapping:
        raise InputError(
            f"model: a '{config.model_type}' model cannot do this task. Change either."
        )
    if auto.pretrained:
        model, found = auto_class.from_pretrained(
            auto.folder, config=config, use_safetensors=True, output_loading_info=True, **options
        )
        if missing := sorted(found["missing_keys"]):
            raise InputError(
                f"model: the weights of '{wanted.name}' have no '{missing[0]}'. Name a model that "
                "was trained for this task, or set `pretrained: false`."
            )
    else:
        model = auto_class.from_config(config, **options)
    return _with_lora(model, **auto.lora) if auto.lora else model


def _config(wanted: ModelConfig) -> Any:
    assert wanted.auto
    try:
        config = AutoConfig.from_pretrained(wanted.auto.folder, trust_remote_code=False)
    except (OSError, ValueError):
        raise InputError(
            f"model: '{wanted.name}' has no config.json of a kind that this transformers knows, "
            "and a repository's own code is never run. Upgrade transformers, or name another model."
        ) from None
    settings = config.to_dict()
    with about("model_args: "):
        for key, value in wanted.args.items():
            require_choice(key, [*settings, *config.attribute_map], "key")
            settings[config.attribute_map.get(key, key)] = value
    config = type(config).from_dict(settings)
    text = config.get_text_config()
    text.use_cache = False
    if wanted.shape[0] > (positions := getattr(text, "max_position_embeddings", None) or 10**9):
        raise InputError(f"sequence_length: '{wanted.name}' has {positions} positions. Lower it.")
    if wanted.classes > text.vocab_size:
        raise InputError(
            f"tokenizer: it has {wanted.classes:,} tokens, and the model only {text.vocab_size:,}. "
            "Name the model's own tokenizer."
        )
    return config


def _with_lora(
    model: Any, rank: int, alpha: float | None, dropout: float, modules: list[str] | None
) -> Any:
    from peft import LoraConfig, inject_adapter_in_model

    with about("lora.modules: "):  # peft ignores a wrong name if another one is right
        known = {name.rpartition(".")[2] for name, _ in model.named_modules()}
        for name in modules or ():
            require_choice(
                name.rpartition(".")[2], sorted(filter(str.isidentifier, known)), "layer"
            )
    lora = LoraConfig(
        r=rank,
        lora_alpha=alpha or 2 * rank,
        lora_dropout=dropout,
        target_modules=modules or "all-linear",
    )
    return inject_adapter_in_model(lora, model)
