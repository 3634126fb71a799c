"""`timetrial fit MODEL --gpu A100`: the study that answers for one model, with no study file."""

import json
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from timetrial.commands.fit import Output, fit
from timetrial.common.errors import InputError
from timetrial.common.machine import slug
from timetrial.data.fetch.models import CONFIG, download_model
from timetrial.planning.capacity import KNOWN_GPUS, gib_by_name
from timetrial.study.fields import validated
from timetrial.study.settings import Study

# By the end of the name of a Hugging Face model's class. Any other is taken to be a classifier.
TASKS = {
    "ForCausalLM": "causal-lm",
    "LMHeadModel": "causal-lm",
    "ForMaskedLM": "masked-lm",
    "ForQuestionAnswering": "question-answering",
    "WhisperForConditionalGeneration": "speech-recognition",
    "ForConditionalGeneration": "seq2seq",
    "ForCTC": "speech-recognition",
}
TOKENS = 512
PIXELS = 224
DATASET = "imagenet-sized"
CLASSES = 1000


def fit_model(model: str, gpus: str, keys: Mapping[str, Any], recipe: str, output: Output) -> None:
    """`keys` are those of the workload that options have set."""
    names = list(filter(None, map(str.strip, gpus.split(","))))
    for name in names or [gpus]:
        if not gib_by_name(slug(name))[0]:
            known = ", ".join(KNOWN_GPUS).upper()
            raise InputError(
                f"--gpu: the memory of '{name}' is unknown. Add it, as in '{name or 'A100'}-80GB', "
                f"or name one of {known}."
            )
    with tempfile.TemporaryDirectory() as folder:
        workload = _workload(model, Path(folder)) | dict(keys)
        settings = {
            "name": "fit",
            "data_dir": folder,
            "datasets": {DATASET: {"path": Path(folder, DATASET)}},
            "workloads": {slug(Path(model).name) or "model": workload | {"dataset": DATASET}},
            "targets": {slug(name): {"device": "cuda", "gpu_product": name} for name in names},
            "recipes": recipe,
        }
        try:
            study = validated(Study, settings)
            fit(study, [], replace(output, assumed=_assumptions(study)), CLASSES)
        except InputError as error:  # without the name of a workload that the user never wrote
            raise InputError(
                str(error).removeprefix(f"workloads.{min(settings['workloads'])}").lstrip(".: ")
            ) from None


def _workload(model: str, data_dir: Path) -> dict[str, Any]:
    if Path(model, CONFIG).exists():
        model = str(Path(model).resolve())
    elif "/" not in model or model.startswith("timm/"):
        name = model.removeprefix("timm/").partition(".")[0]
        return {"task": "classification", "model": name, "image_size": PIXELS}
    try:
        config = json.loads(
            (download_model(model, data_dir, with_weights=False) / CONFIG).read_bytes()
        )
        (kind, *_) = config.get("architectures") or [""]
    except (OSError, ValueError, AttributeError):
        raise InputError(f"{model} has no readable {CONFIG}. Name a Hugging Face model.") from None
    task = next((TASKS[end] for end in TASKS if kind.endswith(end)), "text-classification")
    if task == "speech-recognition":
        return {"task": task, "model": model}
    positions = config.get("max_position_embeddings") or config.get("n_positions") or TOKENS
    return {"task": task, "model": model, "sequence_length": min(TOKENS, positions)}


def _assumptions(study: Study) -> str:
    (workload,) = study.built_in.values()
    if workload.modality.has_pixels:
        samples = (
            f"images of {workload.modality.describe(workload.shape(None))}, in {CLASSES:,} classes"
        )
    elif workload.task == "speech-recognition":
        samples = f"clips of {workload.max_seconds} seconds"
    else:
        samples = f"texts of {workload.sequence_length:,} tokens"
    trained = f"LoRA of rank {workload.lora.rank}" if workload.lora else "all weights trained"
    precisions = {"stock": "stock is fp32", "tuned": "tuned computes in bf16, with fp32 weights"}
    if workload.lora:
        precisions["tuned"] = "tuned computes in bf16, and keeps the frozen weights in it"
    return (
        f"Assumed: {workload.task} on one GPU, a batch of {workload.batch_size:,} {samples}, "
        f"AdamW, and {trained}; {', and '.join(precisions[name] for name in study.recipes)}."
    )
