"""A name that released notebooks import. The code is in tables/others.py."""

from timetrial.publish.tables.others import *  # noqa: F403
