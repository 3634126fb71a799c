"""Keep the secrets in a recipe's `env` out of the files through which Snakemake talks to jobs."""

import os
import re

from timetrial.common.files import digest
from timetrial.common.secrets import is_secret
from timetrial.study.settings import Study


def with_secrets_in_environment(study: Study) -> Study:
    """Move each secret into a variable of this process, which jobs inherit, and refer to that."""
    recipes = {}
    for name, recipe in study.recipes.items():
        env = dict(recipe.env)
        for variable, value in recipe.env.items():
            if is_secret(variable) and not re.fullmatch(r"\$\{?\w+\}?", value):
                holder = f"TIMETRIAL_SECRET_{digest([name, variable])}"
                os.environ[holder], env[variable] = value, f"${holder}"
        recipes[name] = recipe.model_copy(update={"env": env})
    return study.model_copy(update={"recipes": recipes})
