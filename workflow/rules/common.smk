from functools import partial

from snakemake.logging import logger

from timetrial.pipeline import endings
from timetrial.pipeline.planning import plan_call
from timetrial.publish.contents import FIGURE_ENDINGS
from timetrial.study.files import CALL_VARIABLE, PROJECT

# No `configfile:` here: Snakemake would merge the default study into the user's.
CALL = plan_call(workflow, config)
logger.addFilter(partial(endings.is_news, CALL))

SCRATCH = CALL.scratch
RESULTS = CALL.work.study.results
LOGS = Path("logs") / CALL.work.study.name
JOB = CALL.command(own_environment=bool(workflow.deployment_settings.deployment_method))
ENVIRONMENT = str(PROJECT / "envs" / "environment.yaml")

# Snakemake lowers this to --cores, so the job runs alone. On a cluster, resources give the cores.
WHOLE_MACHINE = 1 if CALL.work.scheduler else 2**20


envvars:
    CALL_VARIABLE,


def figure_files(name):
    files = [RESULTS / "figures" / f"{name}{ending}" for ending in FIGURE_ENDINGS]
    shown = {"caption": f"../report/{name}.rst", "category": "Figures", "labels": {"figure": name}}
    return [report(str(f), **shown) if f.name == f"{name}.png" else f for f in files]
