"""Download a named dataset, or unpack the user's archives."""

from timetrial.common.messages import say
from timetrial.data.source import sources_of
from timetrial.pipeline.scratch import Scratch
from timetrial.pipeline.stages import run_stage


def download(scratch: Scratch, folder: str) -> None:
    sources = sources_of(scratch.work().study).values()
    next(each for each in sources if each.root == each.data_dir / folder).obtain(say)


if __name__ == "__main__":
    run_stage(download)
