"""What a run of a built-in workload reads, and how each of those inputs is made.

The Snakemake rules, the dry run and `timetrial run` all work from these lists.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from timetrial.common.errors import InputError, about
from timetrial.common.messages import say
from timetrial.data.fetch import models
from timetrial.data.source import Source
from timetrial.data.store.decoded import Decoded
from timetrial.data.store.decoding import decoded_for, write_decoded
from timetrial.data.store.manifest import MANIFEST, Manifest
from timetrial.publish.dataset_summaries import write_summary
from timetrial.running.console import dataset_result, decoded_result
from timetrial.running.work import Work
from timetrial.study.command import Command
from timetrial.study.recipe import Recipe
from timetrial.study.settings import Study
from timetrial.study.spec import Spec
from timetrial.study.user_files import is_folder
from timetrial.study.workload import Workload


@dataclass(frozen=True)
class Input:
    name: str  # of the model or the dataset
    path: Path  # it exists once the input has been made
    maker: Callable[[], object]  # it checks what is there, and makes only what is missing
    error_prefix: str = ""
    is_users: bool = False  # the user's own files, which can only be checked

    def make(self) -> None:
        with about(self.error_prefix):
            self.maker()


def originals_of(name: str, workload: Workload, source: Source) -> Iterator[Input]:
    """The inputs that come from elsewhere: a model, its tokenizer, weights, and a dataset."""
    key = f"workloads.{name}"
    data_dir = source.data_dir
    if workload.auto_model:
        yield _model(workload.auto_model, workload.pretrained, data_dir, f"{key}.model: ")
    if workload.tokenizer and not source.manifest():
        yield _model(workload.tokenizer, False, data_dir, f"{key}.tokenizer: ")
    if workload.weights:
        yield _weights(workload, data_dir, f"{key}.weights: ")
    if source.needs_download and not source.manifest():
        yield Input(source.name, source.root, partial(source.obtain, say))


def inputs_of(
    name: str,
    workload: Workload,
    source: Source,
    recipe_name: str,
    recipe: Recipe,
    study: Study | None = None,
) -> Iterator[Input]:
    """Every input of one run, in the order in which they are made.

    The size of the decoded images follows from the store, so they come only once it exists.
    """
    yield from originals_of(name, workload, source)
    yield Input(source.name, source.store / MANIFEST, partial(_prepare, source, study))
    with about(f"recipes.{recipe_name}."):
        decoded = decoded_for(workload, recipe, source.store)
    if decoded:
        maker = partial(_decode, source.name, decoded)
        yield Input(source.name, decoded.folder, maker, f"datasets.{source.name}: ")


def originals_for(work: Work, sources: Mapping[str, Source]) -> Iterator[Input]:
    """`originals_of` for all that an invocation will train."""
    for name, target, _ in work.cells:
        yield from originals_of(name, work.study.built_in[name].on(target), sources[name])


def inputs_for(work: Work, sources: Mapping[str, Source]) -> Iterator[Input]:
    """`inputs_of` for all that an invocation will train."""
    study = work.study
    for name, target, recipe in work.cells:
        workload = study.built_in[name].on(target)
        yield from inputs_of(name, workload, sources[name], recipe, study.recipes[recipe], study)


def make_inputs(inputs: Iterable[Input]) -> None:
    """Make each one once, since checking a store reads all of it."""
    made = set()
    for each in inputs:
        if each.path not in made:
            each.make()
            made.add(each.path)


def with_prepared_data(spec: Spec) -> Spec:
    """Make the inputs of a run outside Snakemake, and add its store to the spec."""
    if isinstance(spec.workload, Command):
        return spec
    source = Source.of(spec.workload, spec.dataset, spec.data_dir)
    source.require_fit(spec.workload_name)
    make_inputs(inputs_of(spec.workload_name, spec.workload, source, spec.recipe, spec.software))
    return with_store(spec, source)


def with_store(spec: Spec, source: Source) -> Spec:
    require_enough_samples(spec, source.prepare())
    return spec.model_copy(update={"store": source.store})


def require_enough_samples(spec: Spec, manifest: Manifest) -> None:
    if spec.work.packing and manifest.pad_token is None:
        raise InputError(
            f"workloads.{spec.workload_name}.packing: '{spec.work.dataset}' is running text, which "
            "is cut into full rows anyway. Remove it."
        )
    samples = manifest.facts.splits["train"].samples
    if spec.work.batch_size <= samples:
        return
    batch = str(spec.work.batch_size)
    if spec.workload.scaling == "weak" and spec.target.ranks > 1:
        batch += f" on {spec.target_name}"
    raise InputError(
        f"workloads.{spec.workload_name}.batch_size: {batch} is more than the {samples} training "
        f"samples of '{spec.work.dataset}'. Lower it."
    )


def _model(name: str, with_weights: bool, data_dir: Path, error_prefix: str) -> Input:
    maker = partial(models.download_model, name, data_dir, with_weights=with_weights)
    if is_folder(name):
        return Input(name, Path(name), maker, error_prefix, is_users=True)
    return Input(name, models.download_marker(name, data_dir, with_weights), maker, error_prefix)


def _weights(workload: Workload, data_dir: Path, error_prefix: str) -> Input:
    name = str(workload.weights)
    maker = partial(models.download_weights, workload, data_dir)
    if models.has_own_weights(name, data_dir):
        return Input(name, models.own_weights(name, data_dir), maker, error_prefix, is_users=True)
    return Input(name, models.download_marker(name, data_dir, True), maker, error_prefix)


def prepare_and_show(study: Study, source: Source) -> None:
    manifest = source.verified(say)
    say(dataset_result(source.name, manifest, write_summary(study, source, manifest)))


def _prepare(source: Source, study: Study | None) -> None:
    if study and not source.manifest():
        prepare_and_show(study, source)
    else:
        source.verified(say)


def _decode(name: str, decoded: Decoded) -> None:
    if not decoded.is_written():
        start = time.monotonic()
        write_decoded(decoded)
        say(decoded_result(name, decoded, time.monotonic() - start))
