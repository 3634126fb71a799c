"""The program that `launch` starts, once for each rank."""

import gc
import signal
import sys
import traceback
from contextlib import suppress
from pathlib import Path

from timetrial.measure.handover import Handover, InterruptedRunError
from timetrial.measure.strays import end_with_launcher, leave
from timetrial.study.errors import InputError


def main(folder: Path) -> int:
    gc.disable()  # until start-up is over: collecting while torch is imported only costs time
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # before training there is nothing to save
    handover = Handover(folder)
    end_with_launcher(folder, handover)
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
        with suppress(OSError):  # the log's disk may be full
            traceback.print_exc()
        return 1
    return 0


if __name__ == "__main__":
    leave(main(Path(sys.argv[1])))
