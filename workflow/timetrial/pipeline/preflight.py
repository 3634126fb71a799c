"""Checks that stop a study before its first run."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from pydantic import TypeAdapter

from timetrial.data.download import download_weights
from timetrial.data.source import Source
from timetrial.data.store import Manifest
from timetrial.measure.torchrun import python_path
from timetrial.pipeline.console import say
from timetrial.study.errors import InputError, about
from timetrial.study.files import digest
from timetrial.study.record import PROTOCOL
from timetrial.study.spec import Spec
from timetrial.study.workload import Workload


def rehearse(specs: Sequence[Spec], *, models_only: bool) -> None:
    """In a process of its own, so that torch is never loaded into Snakemake."""
    if not specs:
        return
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "timetrial.measure.rehearsal",
            *(["--models-only"] if models_only else []),
        ],
        input=TypeAdapter(list[Spec]).dump_json(list(specs)),
        capture_output=True,
        env={**os.environ, "PYTHONPATH": python_path(), "HF_HUB_OFFLINE": "1", "PYTHONUTF8": "1"},
    )
    if done.returncode:
        last = ["it was killed", *done.stderr.decode(errors="replace").strip().splitlines()][-1]
        raise InputError(
            f"the models could not be checked ({last}). `make setup` reinstalls torch."
        )
    if done.stdout:
        raise InputError(done.stdout.decode().strip())


def rehearse_new(specs: Sequence[Spec], passed: Path, *, models_only: bool) -> None:
    """Skip what has passed before: a rehearsal takes seconds, and a dry run should not."""
    markers = {
        passed / digest([spec.fingerprint, PROTOCOL, sys.prefix, models_only]): spec
        for spec in specs
    }
    new = {marker: spec for marker, spec in markers.items() if not marker.exists()}
    rehearse(list(new.values()), models_only=models_only)
    for marker in new:
        passed.mkdir(parents=True, exist_ok=True)
        marker.touch()


def require_enough_samples(spec: Spec, manifest: Manifest) -> None:
    samples = manifest.facts.splits["train"].samples
    if (batch := spec.work.batch_size) > samples:
        scaled = f" on {spec.target_name}" if batch != spec.workload.batch_size else ""
        raise InputError(
            f"workloads.{spec.workload_name}.batch_size: {batch}{scaled} is more than "
            f"the {samples} training samples of '{spec.workload.dataset}'. Lower it."
        )


def fetch_weights(name: str, workload: Workload, data_dir: Path) -> None:
    for entry in workload.entries:
        with about(f"workloads.{name}.weights: "):
            download_weights(entry, data_dir)


def with_own_data(spec: Spec) -> Spec:
    """For a run outside Snakemake: do what the earlier stages would have done."""
    source = Source.of(spec.workload, spec.dataset, spec.data_dir)
    source.require_fit(spec.workload_name)
    require_enough_samples(spec, source.verified(say))
    fetch_weights(spec.workload_name, spec.workload, spec.data_dir)
    return spec.model_copy(update={"store": source.store})
