"""Write one Markdown or LaTeX file that was named as a goal."""

from timetrial.common.errors import InputError
from timetrial.common.files import write_atomically
from timetrial.pipeline.scratch import Scratch
from timetrial.pipeline.stages import run_stage
from timetrial.publish.documents import documents
from timetrial.records.store import read_records


def document(scratch: Scratch, name: str) -> None:
    study = scratch.work().study
    texts = documents(study, read_records(study.runs_dir).live, study.results)
    if name not in texts:
        raise InputError(f"there is no {name}, since this study has no such results.")
    write_atomically(study.results / "tables" / name, texts[name])


if __name__ == "__main__":
    run_stage(document)
