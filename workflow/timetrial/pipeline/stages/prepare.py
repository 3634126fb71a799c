"""Read a dataset in its own layout, and write its store."""

from timetrial.data.source import sources_of
from timetrial.pipeline.scratch import Scratch
from timetrial.pipeline.stages import run_stage
from timetrial.running.inputs import inputs_for, make_inputs, prepare_and_show


def prepare(scratch: Scratch, dataset: str = "") -> None:
    """Prepare one dataset. With none named, make every input that is missing or damaged."""
    work = scratch.work()
    sources = sources_of(work.study)
    if dataset:
        source = next(each for each in sources.values() if each.folder_name == dataset)
        prepare_and_show(work.study, source)
    else:
        make_inputs(inputs_for(work, sources))


if __name__ == "__main__":
    run_stage(prepare)
