"""Keep secrets and private paths out of an archive, and show what only its author can judge."""

import getpass
import os
import re
from contextlib import suppress
from pathlib import Path

from timetrial.common.errors import InputError
from timetrial.common.files import shown
from timetrial.common.messages import say
from timetrial.common.secrets import HIDDEN, SHORTEST_SECRET, is_secret, without_secrets
from timetrial.records.store import read_records
from timetrial.study.command import Command
from timetrial.study.settings import Study


def require_nothing_private(name: str, content: bytes) -> None:
    home = str(Path.home())
    signs = {r"/(home|Users)/[\w.-]+/": "a path in a home folder"}
    if len(Path(home).parts) > 1:
        signs[rf"(?<![\w.-]){re.escape(home)}/"] = "a path in your home folder"
    with suppress(KeyError, OSError):  # a container's user may have no name
        signs[rf"""(^|[\s"'=])(/[\w.-]+)+/{re.escape(getpass.getuser())}/"""] = "your user name"
    for variable, value in os.environ.items():
        if is_secret(variable, value) and len(value) >= SHORTEST_SECRET:
            signs[re.escape(value)] = f"the value of ${variable}"
    text = re.sub(r"base64,[\w+/=]+", "", content.decode(errors="replace"))
    for pattern, what in signs.items():
        if re.search(pattern, text):
            source = Path(name).name if name.startswith("own/") else name
            raise InputError(f"{source} holds {what}, so no archive was written. Take it out.")


def review_commands_and_variables(study: Study) -> None:
    """Refuse those that hold a secret, and list the others. Retired records are published too."""
    lines = {}  # each text, with a place that holds it
    stored = read_records(study.runs_dir)
    for record in stored.live + stored.retired:
        place = str(shown(stored.paths[record.run_id]))
        if command := record.settings["workload"].get("command"):
            lines[command] = place
        variables = (record.environment or {}) | record.settings["recipe"].get("env", {})
        lines |= {f"{name}={value}": place for name, value in variables.items() if value != HIDDEN}
    for name, workload in study.workloads.items():
        if isinstance(workload, Command):
            lines[workload.command] = f"workloads.{name}.command"
    for name, recipe in study.recipes.items():
        for variable, value in recipe.chosen().get("env", {}).items():
            lines[f"{variable}={value}"] = f"recipes.{name}.env.{variable}"

    for line, place in lines.items():
        if without_secrets(line) != line:
            fix = "Take its value from the environment, as {env:NAME} or in a recipe as $NAME."
            if place.endswith(".json"):
                fix = "Move that record out of runs/, and run Snakemake again."
            raise InputError(f"{place} seems to hold a secret, so no archive was written. {fix}")
    if lines:
        say("The archive publishes these commands and variables. Check that none holds a secret:")
        say("\n".join(f"  {line}" for line in sorted(lines)))
