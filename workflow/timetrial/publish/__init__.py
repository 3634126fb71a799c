"""Tables to figures, sentences and the report."""

import sys

from timetrial.publish import released

released.register(sys.modules[__name__])
