# snakemake --workflow-profile profiles/slurm --configfile STUDY
# GPUs, cores, memory and time come from each target; docs/clusters.md has the keys.
executor: slurm
# The most jobs in the queue at once.
jobs: 8
keep-going: true
latency-wait: 60
scheduler: greedy
quiet: [host, reason]
# The plugin leaves a preempted job for Slurm to start again. Snakemake resubmits after a time limit.
slurm-requeue: true

# Your site's account and partition. A target's `partition` overrides the second.
# Where nodes are shared, add "slurm_extra: --exclusive": neighbours change the timings.
# default-resources:
#   slurm_account: my-project
#   slurm_partition: gpu

# On a cluster without accounting:
# slurm-no-account: true
# slurm-status-command: squeue
