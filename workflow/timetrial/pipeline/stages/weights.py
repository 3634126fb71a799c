"""Download pretrained weights from Hugging Face."""

from timetrial.common.errors import about
from timetrial.data.fetch.download import download_weights
from timetrial.pipeline.scratch import Scratch
from timetrial.pipeline.stages import run_stage


def weights(scratch: Scratch, repository: str) -> None:
    work = scratch.work()
    for name in work.needs_data:
        for entry in work.study.built_in[name].entries:
            if entry.weights == repository:
                with about(f"workloads.{name}.weights: "):
                    download_weights(entry, work.study.data_dir)


if __name__ == "__main__":
    run_stage(weights)
