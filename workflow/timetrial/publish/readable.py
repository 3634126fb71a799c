"""A name that released notebooks import. The code is in tables/readable.py."""

from timetrial.publish.tables.readable import *  # noqa: F403
