"""Read a dataset in its own layout, and write its store."""

from timetrial.common.errors import about
from timetrial.common.messages import say
from timetrial.data.fetch.models import download_model
from timetrial.data.source import Source, sources_of
from timetrial.pipeline import console
from timetrial.pipeline.scratch import Scratch
from timetrial.pipeline.stages import run_stage
from timetrial.publish.dataset_summaries import write_summary
from timetrial.study.settings import Study


def prepare(scratch: Scratch, dataset: str) -> None:
    study = scratch.work().study
    sources = sources_of(study).values()
    prepare_and_show(study, next(each for each in sources if each.folder_name == dataset))


def prepare_and_show(study: Study, source: Source) -> None:
    for name, workload in study.built_in.items():  # so that an error names the key at fault
        if workload.tokenizing == source.tokenizing and not source.manifest():
            for key, model in {
                "tokenizer": workload.tokenizer,
                "model": workload.auto_model,
            }.items():
                with about(f"workloads.{name}.{key}: "):
                    if model:
                        download_model(model, study.data_dir, with_weights=False)
    manifest = source.verified(say)
    say(console.dataset_result(source.name, manifest, write_summary(study, source, manifest)))


if __name__ == "__main__":
    run_stage(prepare)
