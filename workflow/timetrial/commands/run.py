"""`timetrial run`: one run without a study."""

import sys
from pathlib import Path

from timetrial.launch.channel import InterruptedRunError, StoppedWhenDoneError
from timetrial.launch.command import node_at
from timetrial.launch.recording import CrashError
from timetrial.running.inputs import with_prepared_data
from timetrial.running.run import run_one
from timetrial.study.spec import read_spec


def run(spec_file: Path, rendezvous: str | None, node_rank: int) -> None:
    spec = with_prepared_data(read_spec(spec_file))
    try:
        path = run_one(spec, spec.label, sys.stderr, node=node_at(rendezvous, node_rank, spec))
    except StoppedWhenDoneError as stop:
        path = stop.record
    except InterruptedRunError:
        sys.exit("Interrupted.")
    except CrashError as error:
        sys.exit(f"Error: {error}")
    if path:
        print(path)
