"""Runs only if a launcher is killed: it ends the run's processes, and saves what they measured."""

import sys
from contextlib import suppress
from pathlib import Path

from timetrial.launch.channel import Channel, remove_channel
from timetrial.launch.recording import Draft
from timetrial.launch.supervisor import kill_processes_of

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    kill_processes_of(folder)
    with suppress(FileNotFoundError):  # a setup has no record
        Draft.read(folder).save(Channel(folder))
    remove_channel(folder)
