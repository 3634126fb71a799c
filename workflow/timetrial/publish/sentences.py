"""A name that released notebooks import. The code is in text/sentences.py."""

from timetrial.publish.text.sentences import *  # noqa: F403
