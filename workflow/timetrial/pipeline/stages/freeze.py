"""Make the last inputs, check the models with them, and then write the spec of every run."""

from timetrial.common.files import write_atomically
from timetrial.data.source import sources_of
from timetrial.pipeline.inputs import inputs_for, make_inputs, with_store
from timetrial.pipeline.prediction import with_predictions
from timetrial.pipeline.preflight import check_models
from timetrial.pipeline.receipts import run_names
from timetrial.pipeline.scratch import Scratch
from timetrial.pipeline.stages import run_stage


def freeze(scratch: Scratch) -> None:
    work = scratch.work()
    sources = sources_of(work.study)
    make_inputs(inputs_for(work, sources))
    specs = run_names(work)
    for run, spec in specs.items():
        if spec.workload_name in sources:
            specs[run] = with_store(spec, sources[spec.workload_name])
    check_models(specs.values(), scratch.checked_folder, on_cluster=bool(work.scheduler))
    if work.scheduler:
        specs = with_predictions(specs)
    for run, spec in specs.items():
        write_atomically(scratch.spec_file(run), spec.model_dump_json(indent=1))


if __name__ == "__main__":
    run_stage(freeze)
