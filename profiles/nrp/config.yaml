# snakemake --workflow-profile profiles/nrp --configfile STUDY
# Run it on the shared volume, as controller.yaml does. The cluster's rules are in cluster.yaml.
executor: cluster-generic
cluster-generic-submit-cmd: timetrial-kubernetes submit profiles/nrp/cluster.yaml
cluster-generic-status-cmd: timetrial-kubernetes status
cluster-generic-cancel-cmd: timetrial-kubernetes-cancel
# The NRP has no fair queue, so few Jobs are out at once. With two for one GPU, the next is waiting.
jobs: 2
keep-going: true
latency-wait: 60
scheduler: greedy
quiet: [host, reason]
# Software is not on this list, so Jobs use their image's Python.
shared-fs-usage: [persistence, input-output, sources, storage-local-copies]
