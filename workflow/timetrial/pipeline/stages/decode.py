"""Decode a store's training images ahead, so that no cluster job holds a GPU meanwhile."""

from time import monotonic

from timetrial.common.errors import about
from timetrial.common.messages import say
from timetrial.data.source import distinct, sources_of
from timetrial.data.store.decoding import decoded_for, write_decoded
from timetrial.pipeline import console
from timetrial.pipeline.scratch import Scratch
from timetrial.pipeline.stages import run_stage


def decode(scratch: Scratch, dataset: str = "", size: str = "") -> None:
    """Check the store, and decode it at that size. With no arguments, do all that is needed."""
    work = scratch.work()
    study, sources = work.study, sources_of(work.study)
    cells = [cell for cell in work.cells if not dataset or sources[cell[0]].folder_name == dataset]
    for source in distinct(sources[name] for name, _, _ in cells):
        source.verified(say)
    for name, target, recipe in cells:
        source, workload = sources[name], study.built_in[name].on(target)
        with about(f"recipes.{recipe}."):
            decoded = decoded_for(workload, study.recipes[recipe], source.store)
        if decoded and size in ("", decoded.folder.name) and not decoded.is_written():
            start = monotonic()
            with about(f"datasets.{source.name}: "):
                write_decoded(decoded)
            say(console.decoded_result(source.name, decoded, monotonic() - start))


if __name__ == "__main__":
    run_stage(decode)
