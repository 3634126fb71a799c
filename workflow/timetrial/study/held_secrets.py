"""Move the secrets in a study into variables of this process, which its jobs inherit.

The study then refers to those, so that no secret is in a file that timetrial writes.
"""

import os

from timetrial.common.files import digest
from timetrial.common.messages import say
from timetrial.common.secrets import HOLDER, REFERENCE
from timetrial.study.command import Command, held_words, joined
from timetrial.study.recipe import Recipe
from timetrial.study.settings import Study


def with_held_secrets(study: Study) -> Study:
    recipes = {name: _held_recipe(name, recipe) for name, recipe in study.recipes.items()}
    workloads = {
        name: held_command(workload) if isinstance(workload, Command) else workload
        for name, workload in study.workloads.items()
    }
    return study.model_copy(update={"recipes": recipes, "workloads": workloads})


def held_command(command: Command) -> Command:
    """It has the same fingerprint, and runs with the same words."""
    words, secrets = held_words(command.words)
    if not secrets:
        return command
    os.environ.update(secrets)
    return command.model_copy(update={"command": joined(words)})


def _held_recipe(name: str, recipe: Recipe) -> Recipe:
    env = dict(recipe.env)
    for variable in recipe.secrets:
        if not REFERENCE.fullmatch(env[variable]):
            say(
                f"Note: recipes.{name}.env.{variable} is taken for a secret. It is not stored, "
                "and a change of it measures nothing again."
            )
            holder = f"{HOLDER}{digest([name, variable])}"
            os.environ[holder] = env[variable]
            env[variable] = f"${holder}"
    return recipe.model_copy(update={"env": env})
