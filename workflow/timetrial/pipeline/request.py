"""What the user typed after `snakemake`."""

import io
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass
from pathlib import Path
from typing import Any

LOCAL_EXECUTORS = (None, "local", "dryrun", "touch")


@dataclass(frozen=True)
class Request:
    files: Sequence[Path]
    overrides: Mapping[str, Any]
    scheduler: str | None = None  # the name of a cluster's executor plugin
    goals: Sequence[str] = ()
    is_dry: bool = False


def read_request(files: Sequence[Path], overrides: Mapping[str, Any]) -> Request:
    """Snakemake tells a Snakefile neither its executor nor its goals, so its parser is asked."""
    if "snakemake" not in sys.argv[0]:  # called through Snakemake's API
        return Request(files, overrides)
    from snakemake.cli import parse_args

    with redirect_stderr(io.StringIO()):  # it has already said which profile it uses
        _, arguments = parse_args(sys.argv[1:])
    scheduler = None if arguments.executor in LOCAL_EXECUTORS else arguments.executor
    is_dry = bool(arguments.dryrun or arguments.executor == "dryrun" or arguments.lint)
    return Request(files, overrides, scheduler, list(arguments.targets or ()), is_dry)
