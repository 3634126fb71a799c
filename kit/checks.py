"""Run the kit's checks: the default study, a study of every task, the GPU tests and the benchmarks.

A check that is done is not run again, so the same command goes on where it stopped.
"""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import tarfile
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from timetrial.common.files import write_atomically
from timetrial.common.machine import Machine, slug, this_machine
from timetrial.planning.plan import plan_runs
from timetrial.planning.targets import automatic_targets
from timetrial.records.store import StoredRecords, read_record
from timetrial.study.loading import load_study

CHECK_SECONDS = 240  # then it is ended, and has failed
PART_SECONDS = 530  # no check is started that could end later, so a part takes under nine minutes
# The checks that tell most, in the order in which they run. The others follow.
FIRST = (
    "default study",
    "busy",
    "graph",
    "resumed",
    "offload",
    "t5, tuned, repeat 1",
    "out_of_gpu_memory",
    "change",
)
OUTCOMES = Path("outcomes.json")
TABLE = Path("outcomes.md")
LOGS = Path("logs")
ARCHIVE = Path("../timetrial-kit-results.tar.gz")
HARDWARE = Path("kit/hardware.yaml")
PYTEST = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "--tb=short"]


class Check(NamedTuple):
    name: str
    words: list[str]
    seconds: int = CHECK_SECONDS


def study_files(machine: Machine) -> list[Path]:
    """The study, with this machine's first GPU as its target, or else all of its cores."""
    targets = automatic_targets(machine)
    name = list(targets)[1 if machine.gpus else -1]
    chosen = {"targets": {name: targets[name].hardware_settings(exclude_defaults=True)}}
    write_atomically(HARDWARE, json.dumps(chosen))
    if machine.gpus:
        return [Path("kit/study.yaml"), HARDWARE]
    return [Path("kit/study.yaml"), Path("kit/small.yaml"), HARDWARE]


def runs(files: list[Path], machine: Machine) -> Iterator[Check]:
    for spec in plan_runs(load_study(files), StoredRecords(), machine).runs:
        name = f"study: {spec.workload_name}, {spec.recipe}, repeat {spec.repeat}"
        file = Path("specs", f"{slug(name)}.json")
        write_atomically(file, spec.model_dump_json())
        yield Check(name, [sys.executable, "-m", "timetrial", "run", str(file)])


def gpu_tests() -> Iterator[Check]:
    """One check for each test. A file that cannot be imported is a check too, and fails."""
    files = [str(f) for f in Path("tests").rglob("test_*.py") if "mark.gpu" in f.read_text()]
    listing = [*PYTEST, "--collect-only", "--quiet", "-m", "gpu", *sorted(files)]
    found = subprocess.run(listing, capture_output=True, text=True).stdout
    tests = re.findall(r"^(?:ERROR )?(tests/\S+\.py(?:::.*)?)", found, re.M)
    if not tests:  # this one then fails, and its log says why
        yield Check("test: finding the GPU tests", listing)
    for test in tests:
        yield Check(f"test: {test.rpartition('::')[2]}", [*PYTEST, test])


def default_study() -> Check:
    return Check("default study", ["snakemake", "--cores", "all"], PART_SECONDS - 10)


def place_of(check: Check) -> tuple[bool, int]:
    """Everything is tried once before anything is repeated."""
    places = [place for place, word in enumerate(FIRST) if word in check.name]
    return check.name.endswith("repeat 2"), min(places, default=len(FIRST))


def benchmarks(machine: Machine) -> Iterator[Check]:
    for model in ("resnet50", "vit") if machine.gpus else ():
        words = ["gpu", "--models", model, "--rounds", "6", "--folder", "."]
        yield Check(f"benchmark: {model} in full", [sys.executable, "-m", "benchmarks", *words])
    for model in load_study([Path("config/six-models.yaml")]).workloads:
        words = ["training", "--models", model, "--rounds", "6", "--folder", "."]
        yield Check(f"benchmark: {model}", [sys.executable, "-m", "benchmarks", *words])


def outcome_of(check: Check) -> str:
    log = LOGS / f"{slug(check.name)}.log"
    with (
        log.open("w") as output,
        subprocess.Popen(check.words, stdout=output, stderr=output, process_group=0) as process,
    ):
        try:
            process.wait(check.seconds)
        except subprocess.TimeoutExpired:
            return f"FAILED: it took over {check.seconds} s"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    text = log.read_text(errors="replace")
    if process.returncode and "scipy" in text and not find_spec("scipy"):
        return "skipped: it needs scipy"
    if process.returncode:
        return "FAILED: see its log"
    if check.name.startswith("study"):
        record = read_record(Path(text.splitlines()[-1]))
        problem = record.quality.error or record.status
        return "passed" if problem == "ok" else f"FAILED: {problem}"
    return "skipped: it needs a GPU" if "1 skipped" in text else "passed"


def write_results(checks: list[Check], outcomes: dict[str, str], files: list[Path]) -> None:
    rows = (f"| {check.name} | {outcomes.get(check.name, 'not run')} |\n" for check in checks)
    TABLE.write_text("| check | outcome |\n|---|---|\n" + "".join(rows))
    write_atomically(OUTCOMES, json.dumps(outcomes))
    records = [*Path("results").glob("*/runs"), *Path("results").glob("*/report.html")]
    partial = ARCHIVE.with_suffix(".partial")
    with tarfile.open(partial, "w:gz") as archive:
        for path in (TABLE, LOGS, *files, *records):
            archive.add(path, Path("timetrial-kit-results", path))
    partial.replace(ARCHIVE)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python timetrial-kit.pyz", description=__doc__)
    parser.add_argument("--part", action="store_true", help="stop in under nine minutes")
    parser.add_argument("--only", default="", help="a regular expression for the checks' names")
    parser.add_argument("--again", action="store_true", help="also run those that have failed")
    options = parser.parse_args()
    machine = this_machine()
    if machine.unusable_gpu:
        print(f"Only the CPU is used, because {machine.unusable_gpu}.")
    files = study_files(machine)
    checks = [default_study(), *runs(files, machine), *gpu_tests(), *benchmarks(machine)]
    checks.sort(key=place_of)
    outcomes = json.loads(OUTCOMES.read_text()) if OUTCOMES.exists() else {}
    LOGS.mkdir(exist_ok=True)
    start = time.monotonic()
    for check in checks:
        is_due = check.name not in outcomes or (options.again and "FAILED" in outcomes[check.name])
        has_time = not options.part or time.monotonic() - start + check.seconds < PART_SECONDS
        if is_due and has_time and re.search(options.only, check.name):
            outcomes[check.name] = outcome_of(check)
            print(f"{check.name}: {outcomes[check.name]}", flush=True)
            write_results(checks, outcomes, files)
    failed = sum("FAILED" in outcome for outcome in outcomes.values())
    print(f"{len(outcomes)} of {len(checks)} checks are done, and {failed} failed.")
    print(f"The records, the logs and the table of outcomes are in {ARCHIVE.resolve()}")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
