"""Make the checks that need prepared data, and then write the spec of every run."""

from timetrial.common.files import write_atomically
from timetrial.data.source import sources_of
from timetrial.pipeline.preflight import check_models, require_enough_samples
from timetrial.pipeline.receipts import run_names
from timetrial.pipeline.scratch import Scratch
from timetrial.pipeline.stages import run_stage
from timetrial.pipeline.stages.decode import decode
from timetrial.study.workload import Workload


def freeze(scratch: Scratch) -> None:
    decode(scratch)  # which makes again whatever has been damaged since it was prepared
    work = scratch.work()
    sources, specs, unchecked = sources_of(work.study), {}, {}
    manifests = {name: sources[name].prepare() for name in work.needs_data}
    for run, spec in run_names(work).items():
        if isinstance(workload := spec.workload, Workload):
            spec = spec.model_copy(update={"store": sources[spec.workload_name].store})
            require_enough_samples(spec, manifests[spec.workload_name])
            size_follows_data = workload.modality.has_pixels and not workload.image_size
            has_files = workload.weights or workload.has_model_file or workload.auto_model
            if has_files or size_follows_data:
                unchecked[spec.cell] = spec
        specs[run] = spec
    check_models(list(unchecked.values()), models_only=True, run_here=not work.scheduler)
    for run, spec in specs.items():
        write_atomically(scratch.spec_file(run), spec.model_dump_json(indent=1))


if __name__ == "__main__":
    run_stage(freeze)
