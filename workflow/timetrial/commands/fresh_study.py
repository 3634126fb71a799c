"""The study that `compare` and `tune` make for themselves, in a new folder that git ignores."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import chain, count
from pathlib import Path

import yaml

from timetrial.commands.typed_command import STOP_SIGNALS, take_stop_signals_as_ctrl_c
from timetrial.common.errors import InputError
from timetrial.common.files import remove_folder, write_atomically
from timetrial.common.messages import listed
from timetrial.records.matching import edited_imports
from timetrial.records.store import read_records, require_writable
from timetrial.running.console import rerun_command
from timetrial.study.settings import Study
from timetrial.study.spec import downloads_folder

STATE = ".timetrial"  # in the results, so that the user's folder gets nothing that git would list


def new_name(command: str, script: str) -> str:
    stem = f"{command}-{script[:40]}-{datetime.now():%Y%m%d-%H%M%S}"
    names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
    return next(name for name in names if not Path("results", name).exists())


def require_new(study: Study, command: str) -> None:
    if study.results.exists():
        raise InputError(
            f"{study.results} exists, and `{command}` measures afresh. Take another name."
        )


@contextmanager
def results_folder(folder: Path) -> Iterator[None]:
    """Make the folder, and take every stop signal as Ctrl-C meanwhile."""
    require_writable(folder)
    take_stop_signals_as_ctrl_c()
    try:
        write_atomically(folder / ".gitignore", "*\n")
        yield
    finally:
        remove_folder(folder / "checkpoints")  # a command leaves only folders
        remove_folder(downloads_folder(folder / "runs"))
        remove_folder(folder / STATE)


def require_unedited(study: Study) -> None:
    if edited := edited_imports(study, read_records(study.runs_dir).live):
        files = listed(chain(*edited.values()), 3)
        raise InputError(f"{files} changed while it was measured. Leave it as it is meanwhile.")


def ignore_stop_signals() -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def remove_results(folder: Path) -> None:
    remove_folder(folder)
    with suppress(OSError):  # unless it holds other results
        folder.parent.rmdir()


def write_study(study: Study) -> None:
    settings = study.model_dump(mode="json", exclude_defaults=True)
    for workload in settings["workloads"].values():
        workload["folder"] = "../.."
    text = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
    report = rerun_command([study.results / "study.yaml"], ["measure=none"])
    write_atomically(
        study.results / "study.yaml", f"# For a report with figures:\n#   {report}\n{text}"
    )
