"""Download one dataset or model, or unpack the user's archives."""

from timetrial.data.source import sources_of
from timetrial.pipeline.scratch import Scratch
from timetrial.pipeline.stages import run_stage
from timetrial.running.inputs import make_inputs, originals_for


def download(scratch: Scratch, output: str) -> None:
    """`output` is the input's path in the data folder."""
    work = scratch.work()
    wanted = work.study.data_dir.absolute() / output
    originals = originals_for(work, sources_of(work.study))
    make_inputs(each for each in originals if each.path == wanted)


if __name__ == "__main__":
    run_stage(download)
