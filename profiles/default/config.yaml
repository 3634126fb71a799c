# Snakemake loads this profile automatically. It keeps the terminal readable, and affects no result.
quiet: [rules, progress, host, reason]
# One job runs at a time, in a fixed order, so Snakemake's simplest scheduler is enough.
scheduler: greedy
# Turn off Snakemake's lock. timetrial has its own, which is released even if the process is killed.
nolock: true
rerun-incomplete: true
# Use all cores unless told otherwise. On a cluster, that would cap each job at this node's cores.
__use_yte__: true
__definitions__:
  - import os, re, sys
  - is_local = not re.search(r" (--profile|--executor|-e|--jobs|-j)", " ".join(sys.argv))
?if is_local and "SNAKEMAKE_PROFILE" not in os.environ:
  cores: all
