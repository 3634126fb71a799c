# snakemake --workflow-profile profiles/slurm --configfile STUDY
# GPUs, cores, memory and time come from each target, as docs/guides/clusters.md describes.
executor: slurm
# The most jobs in the queue at once.
jobs: 8
keep-going: true
latency-wait: 60
scheduler: greedy
quiet: [host, reason]
# Let Slurm requeue a preempted job. A job that reaches its time limit is resubmitted by Snakemake.
slurm-requeue: true

# Uncomment these lines, and fill in your account and partition. A target's `partition` overrides
# the one here. If nodes are shared, add "slurm_extra: --exclusive", since other jobs affect timings.
# default-resources:
#   slurm_account: my-project
#   slurm_partition: gpu

# On a cluster without accounting, uncomment these lines:
# slurm-no-account: true
# slurm-status-command: squeue
