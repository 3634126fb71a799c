"""Download a Hugging Face model: its config and tokenizer, and its weights if they are wanted."""

from timetrial.common.errors import about
from timetrial.common.messages import say
from timetrial.data.fetch.models import download_model
from timetrial.pipeline.scratch import Scratch
from timetrial.pipeline.stages import run_stage


def model(scratch: Scratch, repository: str, part: str) -> None:
    study = scratch.work().study
    users = (n for n, w in study.built_in.items() if repository in (e.model for e in w.entries))
    say(f"Downloading the {part} of {repository}")
    with about(f"workloads.{next(users)}.model: "):
        download_model(repository, study.data_dir, with_weights=part == "weights")


if __name__ == "__main__":
    run_stage(model)
