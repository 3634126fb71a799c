import math
from functools import partial

from snakemake.logging import logger

from timetrial.common.files import CALL_VARIABLE, PROJECT, sha256_of
from timetrial.pipeline import hooks
from timetrial.pipeline.plan import plan_invocation
from timetrial.publish.contents import MOST_KERNELS, figure_files, further_notebooks

# No `configfile:` here: Snakemake would merge the default study into the user's.
INVOCATION = plan_invocation(workflow, config)
logger.addFilter(partial(hooks.is_worth_showing, INVOCATION))

STUDY = INVOCATION.work.study
SCRATCH = INVOCATION.scratch
DATA = INVOCATION.data_dir
RESULTS = STUDY.results
LOGS = Path("logs") / STUDY.name
RECEIPTS = [SCRATCH.receipt(run) for run in INVOCATION.runs]
OUTCOME = INVOCATION.published.outcome_file
PYTHON = INVOCATION.python
ENVIRONMENT = str(PROJECT / "envs" / "environment.yaml")

# Snakemake lowers this to --cores, so the job runs alone. On a cluster, resources give the cores.
WHOLE_MACHINE = 1 if INVOCATION.work.scheduler else 2**20


envvars:
    CALL_VARIABLE,


def receipts_up_to(wave):
    """The receipts of the first waves of runs. Snakemake waits here until each wave is planned."""
    receipts = list(RECEIPTS)
    latest = RECEIPTS
    number = 1
    while latest and number < wave:
        latest = INVOCATION.add_runs(checkpoints.replan.get(wave=number).output[0])
        receipts += latest
        number += 1
    return receipts


def finished_runs(waves):
    """The files that show that the runs are done."""
    if INVOCATION.has_a_job_for_each_run or not RECEIPTS:
        return receipts_up_to(waves + 1)
    return [SCRATCH.measured_file]


def reported_files(name):
    files = figure_files(RESULTS, name)
    shown = {"caption": f"../report/{name}.rst", "category": "Figures", "labels": {"figure": name}}
    return [report(str(f), **shown) if f.name == f"{name}.png" else str(f) for f in files]
