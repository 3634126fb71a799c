"""One program for each Snakemake rule. Each takes its log file, and then its own arguments."""

import gc
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path

import psutil

from timetrial.common.errors import FULL_DISK, InputError, is_full_disk
from timetrial.common.files import CALL_VARIABLE, write_atomically
from timetrial.common.processes import wait_for
from timetrial.pipeline.scratch import Scratch

TRY_AGAIN = 75  # EX_TEMPFAIL
SNAKEMAKE_VARIABLE = "TIMETRIAL_SNAKEMAKE_PID"


def run_stage(stage: Callable[..., None]) -> None:
    """Call the stage. If it fails, log the traceback, and leave one message for `on_error`."""
    scratch = Scratch(Path(os.environ[CALL_VARIABLE]))
    log = Path(sys.argv[1])
    _end_with_snakemake()
    gc.freeze()  # the imported modules, which every collection and the exit would go through
    try:
        log.write_text("")
        stage(scratch, *sys.argv[2:])
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        if is_full_disk(error):
            sys.exit(f"Error: {FULL_DISK}")
        with log.open("a") as output:
            traceback.print_exc(file=output)
        if isinstance(error, InputError):
            problem = str(error)
        else:
            cause = traceback.format_exception_only(error)[-1].strip().splitlines()[-1]
            problem = f"the {stage.__name__} stage failed ({cause}). No record is lost. See {log}."
        write_atomically(scratch.problem_file, problem)
        sys.exit(1)


def _end_with_snakemake() -> None:
    """Stop a local job if its Snakemake is killed. A run saves a checkpoint first."""
    pid = os.environ.get(SNAKEMAKE_VARIABLE)

    def stop_after(snakemake: list[psutil.Process]) -> None:
        wait_for(snakemake, pause=0.5)
        os.kill(os.getpid(), signal.SIGTERM)

    if snakemake := [parent for parent in psutil.Process().parents() if str(parent.pid) == pid]:
        threading.Thread(target=stop_after, args=[snakemake], daemon=True).start()
