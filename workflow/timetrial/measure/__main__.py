"""The program that `launch` starts, once for each rank."""

import gc
import multiprocessing
import os
import signal
import sys
import traceback
from pathlib import Path

from timetrial.measure.handover import Handover, InterruptedRunError
from timetrial.study.errors import InputError


def main(handover: Handover) -> int:
    gc.disable()  # until start-up is over: collecting while torch is imported only costs time
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # before training there is nothing to save
    try:
        from timetrial.measure.worker import work

        work(handover)
    except InterruptedRunError as stop:
        handover.report_error(str(stop), interrupted=True)
        return 0  # or torchrun would end the other ranks before they are ready
    except InputError as error:
        handover.report_error(str(error))
        return 1
    except Exception as error:
        handover.report_error(traceback.format_exception_only(error)[0].strip().splitlines()[0])
        traceback.print_exc()
        return 1
    return 0


if __name__ == "__main__":
    code = main(Handover(Path(sys.argv[1])))
    # An orderly exit would wait for loader workers that ignore SIGTERM, and for absent ranks.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for child in multiprocessing.active_children():
        child.kill()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)
