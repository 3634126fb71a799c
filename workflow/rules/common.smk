from snakemake.logging import logger

from timetrial.pipeline.call import plan_call
from timetrial.study.files import PROJECT

# No `configfile:` here: Snakemake would merge the default study into the user's.
CALL = plan_call(workflow.config_settings.configfiles, workflow.config_settings.config)
logger.addFilter(CALL.is_news)

SCRATCH = CALL.scratch
RESULTS = CALL.work.study.results
LOGS = Path("logs") / CALL.work.study.name
JOB = CALL.command(own_environment=bool(workflow.deployment_settings.deployment_method))
ENVIRONMENT = str(PROJECT / "envs" / "environment.yaml")

# Snakemake lowers this to --cores, so a job that asks for it runs alone.
ALL_CORES = 2**20
