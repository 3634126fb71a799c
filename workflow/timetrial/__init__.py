"""How much faster is this machine for real deep-learning training, and how sure are we?"""

from timetrial.common.files import PROJECT

SNAKEFILE = str(PROJECT / "workflow" / "Snakefile")  # for Snakemake's `include` and `module`
