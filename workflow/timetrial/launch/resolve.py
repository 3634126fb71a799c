"""Turn a spec, which is what the user asked for, into the config that the timed process follows."""

from pathlib import Path

from timetrial.data.fetch.models import model_folder, revision_of, weights_path
from timetrial.data.store.decoding import decoded_for
from timetrial.data.store.manifest import Manifest, read_manifest
from timetrial.launch.config import Mode, RunConfig, Training
from timetrial.study.settings import Target, micro_batch
from timetrial.study.spec import Spec
from timetrial.study.user_files import read_model_file
from timetrial.study.workload import Workload
from timetrial.tasks.models.config import AutoModel, ModelConfig


def run_config(spec: Spec) -> RunConfig:
    """Without a prepared store, sizes are stand-ins, which are enough to check the model."""
    work = spec.work
    manifest = read_manifest(spec.store) if spec.store else None
    return RunConfig(
        mode=_mode(spec),
        share=spec.purpose.forecast or 1,
        probes=spec.probes,
        is_first_repeat=spec.repeat == 1,
        workload_name=spec.workload_name,
        task=work.task,
        model=_model(work, spec.data_dir, manifest),
        training=_training(work, spec.target, manifest),
        target_name=spec.target_name,
        needs=spec.target.needs,
        ranks=spec.target.ranks,
        recipe=spec.software.chosen() | {"threads": spec.software.threads} | _offload(spec),
        store=spec.store,
        is_padded=bool(manifest and manifest.pad_token is not None),
        decoded=decoded_for(work, spec.software, spec.store) if spec.store else None,
        checkpoint=spec.checkpoint,
        checkpoint_minutes=spec.checkpoint_minutes,
        stall_minutes=spec.stall_minutes,
        packing=work.packing,
        predicted=spec.predicted,
    )


def _offload(spec: Spec) -> dict[str, bool]:
    recipe = spec.software
    return {"offload": recipe.offloads(spec.target.ranks)} if recipe.offload else {}


def _training(work: Workload, target: Target, manifest: Manifest | None) -> Training:
    samples = manifest.facts.splits["train"].samples if manifest else work.batch_size
    steps_in_an_epoch = samples // work.batch_size
    return Training(
        batch_size=work.batch_size,
        micro_batch=micro_batch(work, target),
        steps=work.total_steps(samples),
        eval_every=work.eval_every or steps_in_an_epoch,
        quality_target=work.quality_target,
        optimizer=work.optimizer,
        lr=work.lr,
        weight_decay=work.weight_decay,
        lr_warmup=work.lr_warmup,
        clip_grad=work.clip_grad,
        flip=work.flip,
        crop=work.crop,
        seed=work.seed,
    )


def _model(work: Workload, data_dir: Path, manifest: Manifest | None) -> ModelConfig:
    return ModelConfig(
        name=work.without_paths().model,
        classes=manifest.facts.classes if manifest else 2,
        shape=work.shape(manifest.typical_size if manifest else None),
        backbone=work.backbone,
        args=work.model_args,
        weights=weights_path(work.weights, data_dir) if work.weights and manifest else None,
        file=read_model_file(work.model),
        auto=_auto_model(work, data_dir, manifest),
    )


def _auto_model(work: Workload, data_dir: Path, manifest: Manifest | None) -> AutoModel | None:
    if not work.auto_model:
        return None
    vocabulary = 0
    if manifest:
        vocabulary = manifest.vocabulary or manifest.facts.classes
    return AutoModel(
        folder=model_folder(work.auto_model, data_dir),
        pretrained=work.pretrained,
        revision=revision_of(work.auto_model, data_dir),
        lora=work.lora.model_dump() if work.lora else None,
        vocabulary=vocabulary,
        pad_token=manifest.pad_token if manifest else None,
        has_own_tokenizer=not work.tokenizer,
    )


def _mode(spec: Spec) -> Mode:
    if spec.trial:
        return "trial"
    if spec.purpose.largest_batch:
        return "largest_batch"
    if spec.purpose.explain:
        return "profile"
    if spec.purpose.forecast:
        return "forecast"
    return "time_to_quality" if spec.work.quality_target else "throughput"
