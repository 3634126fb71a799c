"""What the user typed after `snakemake`."""

import io
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from timetrial.running.planning import Goal

LOCAL_EXECUTORS = (None, "local", "dryrun", "touch")
ONLY_LOOK = (  # Snakemake's options that run no job
    "lint",
    "dag",
    "rulegraph",
    "filegraph",
    "d3dag",
    "summary",
    "detailed_summary",
    "list_rules",
    "list_target_rules",
    "list_changes",
    "list_input_changes",
    "list_params_changes",
    "list_untracked",
    "list_conda_envs",
)


@dataclass
class Request:
    files: Sequence[Path]
    overrides: Mapping[str, Any]  # for a Snakemake module, the whole study
    is_module: bool
    scheduler: str | None = None  # the name of a cluster's executor plugin
    goals: Sequence[str] = ()
    slurm_extra: str = ""  # from the profile's default resources
    is_deployed: bool = False  # with conda or containers
    is_dry: bool = False
    shows_plan: bool = False  # a dry run, as opposed to `--lint`

    @property
    def goal(self) -> Goal:
        if "check" in self.goals:
            return "trials"
        if "prepare" in self.goals:
            return "data" if len(self.goals) == 1 else "data and results"
        return "results"

    @property
    def settings(self) -> list[str]:
        """The `--config` words that give this study again, less `measure`."""
        words = [f"{key}={value}" for key, value in self.overrides.items() if key != "measure"]
        return [] if self.is_module else words


def read_request(workflow: Any, config: Mapping[str, Any]) -> Request:
    """Ask Snakemake's own parser, since a Snakefile is told neither the executor nor the goals."""
    is_module = workflow.modifier.namespace is not None
    typed = workflow.config_settings
    request = Request(typed.configfiles, config if is_module else typed.config, is_module)
    request.is_deployed = bool(workflow.deployment_settings.deployment_method)
    if "snakemake" in sys.argv[0]:  # and not through Snakemake's API
        from snakemake.cli import parse_args

        with redirect_stderr(io.StringIO()):  # it has already said which profile it uses
            _, arguments = parse_args(sys.argv[1:])
        request.scheduler = None if arguments.executor in LOCAL_EXECUTORS else arguments.executor
        defaults = dict(
            each.split("=", 1) for each in getattr(arguments.default_resources, "args", [])
        )
        request.slurm_extra = defaults.get("slurm_extra", "").strip("'\"")
        request.goals = list(arguments.targets or ())
        request.shows_plan = bool(arguments.dryrun or arguments.executor == "dryrun")
        only_looks = any(getattr(arguments, option, None) for option in ONLY_LOOK)
        request.is_dry = request.shows_plan or only_looks
    return request
