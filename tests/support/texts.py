"""Made-up text, and small language models for it."""

from pathlib import Path

import numpy as np

from made_up import save
from timetrial.data.source import Source
from timetrial.data.store.tokens import Tokens
from timetrial.study.fields import validated
from timetrial.study.settings import Dataset
from timetrial.study.workload import Workload

SMALL = {"dataset": "mine", "sequence_length": 22, "batch_size": 8, "steps": 20}


GPT = SMALL | {
    "task": "causal-lm",
    "model": "gpt2",
    "model_args": {"n_layer": 1, "n_embd": 32, "n_head": 2, "vocab_size": 300}
    | dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0),
}


BERT = SMALL | {
    "task": "masked-lm",
    "model": "bert",
    "model_args": {
        "num_hidden_layers": 1,
        "hidden_size": 24,
        "intermediate_size": 32,
        "vocab_size": 300,
    }
    | dict.fromkeys(["hidden_dropout_prob", "attention_probs_dropout_prob"], 0),
}


def prose(seed, lines=150):
    words, random = (
        ["café", "the", "a", "cat", "sat", "on", "mat", "[MASK]", "naïve"],
        np.random.RandomState(seed),
    )
    return "".join(" ".join(random.choice(words, 12)) + "\n" for _ in range(lines))


def corpus(folder="text"):
    save(f"{folder}/wiki.train.raw", prose(0))
    save(f"{folder}/wiki.valid.raw", prose(1, 30))
    save(f"{folder}/README.txt", "Not a part of the data.")
    return Path(folder).absolute()


def prepared(settings, path, data="data"):
    source = Source.of(
        validated(Workload, settings), Dataset(path=Path(path).absolute()), Path(data)
    )
    return source.prepare(), {name: Tokens(source.store, name) for name in ("train", "val")}


LAYERS = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2}


def saved_model(kind, folder="my model", **settings):
    """A tiny `llama` or `roberta` without dropout, in shards, and with a tokenizer."""
    import torch
    import transformers
    from tokenizers import ByteLevelBPETokenizer

    special = {
        "cls_token": "<s>",
        "pad_token": "<pad>",
        "sep_token": "</s>",
        "mask_token": "<mask>",
    }
    learner = ByteLevelBPETokenizer()
    learner.train_from_iterator(
        [prose(0)], 290, special_tokens=[*special.values()], show_progress=False
    )
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=learner._tokenizer, **special
    ).save_pretrained(folder)
    settings = LAYERS | {"vocab_size": 300, "num_attention_heads": 2} | settings
    auto = transformers.AutoModelForCausalLM
    if kind == "roberta":
        auto = transformers.AutoModelForMaskedLM
        settings |= {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    torch.manual_seed(7)
    model = auto.from_config(transformers.AutoConfig.for_model(kind, **settings))
    model.save_pretrained(folder, max_shard_size="20KB")
    task = "masked-lm" if kind == "roberta" else "causal-lm"
    return SMALL | {"task": task, "model": str(Path(folder).absolute())}, model.eval()
