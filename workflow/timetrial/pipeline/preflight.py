"""Checks that stop a study before its first run."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from timetrial.common.errors import InputError, about
from timetrial.common.files import digest
from timetrial.common.messages import say
from timetrial.common.plain_json import to_json
from timetrial.data.fetch.download import download_weights
from timetrial.data.source import Source
from timetrial.data.store.manifest import Manifest
from timetrial.launch.command import own_environment
from timetrial.launch.resolve import run_config
from timetrial.records.protocol import PROTOCOL
from timetrial.study.spec import Spec


def check_models(specs: Sequence[Spec], *, models_only: bool) -> None:
    """Run measure/preflight.py, in a process of its own so that Snakemake never loads torch."""
    if not specs:
        return
    done = subprocess.run(
        [sys.executable, "-m", "timetrial.measure.preflight", *["--models-only"] * models_only],
        input="\n".join(to_json(run_config(spec)) for spec in specs).encode(),
        capture_output=True,
        env=own_environment() | {"PYTHONUTF8": "1"},
    )
    if done.returncode:
        last = ["it was killed", *done.stderr.decode(errors="replace").strip().splitlines()][-1]
        raise InputError(
            f"the models could not be checked ({last}). `make setup` reinstalls torch."
        )
    if done.stdout:
        raise InputError(done.stdout.decode().strip())


def check_new_models(specs: Sequence[Spec], passed: Path, *, models_only: bool) -> None:
    """Skip those that have passed before: a check takes seconds, and a dry run should not."""
    by_marker = {
        passed / digest([s.fingerprint, PROTOCOL, sys.prefix, models_only]): s for s in specs
    }
    new = {marker: spec for marker, spec in by_marker.items() if not marker.exists()}
    check_models(list(new.values()), models_only=models_only)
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


def with_prepared_data(spec: Spec) -> Spec:
    """Fetch and prepare what a run outside Snakemake needs, as the data rules would have."""
    source = Source.of(spec.workload, spec.dataset, spec.data_dir)
    source.require_fit(spec.workload_name)
    require_enough_samples(spec, source.verified(say))
    with about(f"workloads.{spec.workload_name}.weights: "):
        download_weights(spec.workload, spec.data_dir)
    return spec.model_copy(update={"store": source.store})
