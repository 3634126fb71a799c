"""Hand what a combination's first run has compiled on to its later repeats."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from timetrial.records.disturbance import disturbance
from timetrial.records.store import read_record
from timetrial.study.spec import Spec

COMPILED = "compiled"  # the compilers' cache, in a run's channel
WAS_WARM = "warm-cache"  # a file beside it


def restore_compiled(spec: Spec, channel: Path) -> None:
    """A first repeat always compiles, since only a cold run has the job's warm-up and total."""
    if spec.repeat > 1 and _kept(spec).is_dir():
        (channel / WAS_WARM).touch()
        with suppress(OSError):  # what is missing is compiled again
            shutil.copytree(_kept(spec), channel / COMPILED, dirs_exist_ok=True)


def keep_compiled(spec: Spec, channel: Path, record_file: Path) -> None:
    """Only if that run counts, and a cache would change nothing on a later one's training clock.

    The choices of autotuning are left out. They differ by chance, which the repeats must show.
    """
    record = read_record(record_file)
    is_cold = record.effective.compile_cache == "cold" and record.status == "ok"
    has_one_job = not (record.is_timed_whole or spec.workload.quality_target or spec.trial)
    is_clean = record.effective.compiled_on_the_clock == 0 and not disturbance(record)
    is_tuned_inside = "autotune" in (record.effective.compile_mode or "")
    if is_cold and has_one_job and is_clean and not is_tuned_inside:
        with suppress(OSError):  # the next run then compiles too
            _kept(spec).parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=_kept(spec).parent) as folder:
                copy = Path(folder, COMPILED)
                without = shutil.ignore_patterns("*.best_config", "locks")
                shutil.copytree(channel / COMPILED, copy, ignore=without)
                copy.rename(_kept(spec))


def _kept(spec: Spec) -> Path:
    return spec.downloads / f"{COMPILED}-{spec.fingerprint}"
