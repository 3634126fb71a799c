"""The program that `launch` starts, once for each rank."""

import gc
import sys
import traceback
from pathlib import Path

from timetrial.measure.handover import Handover
from timetrial.study.errors import InputError

gc.disable()  # until start-up is over: collecting while torch is imported only costs time
handover = Handover(Path(sys.argv[1]))
try:
    from timetrial.measure.worker import work

    work(handover)
except InputError as error:
    handover.report_error(str(error))
    sys.exit(1)
except Exception as error:
    handover.report_error(traceback.format_exception_only(error)[0].strip().splitlines()[0])
    raise
