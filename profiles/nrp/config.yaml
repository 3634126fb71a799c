# snakemake --workflow-profile profiles/nrp --configfile STUDY
# Run that command in a folder on the shared volume, as controller.yaml does. The settings that are
# specific to the cluster are in cluster.yaml.
executor: cluster-generic
cluster-generic-submit-cmd: timetrial-kubernetes submit profiles/nrp/cluster.yaml
cluster-generic-status-cmd: timetrial-kubernetes status
cluster-generic-cancel-cmd: timetrial-kubernetes-cancel
# The NRP has no fair-share queue, so submit few Jobs at once. With two Jobs for one GPU, the next
# run is already waiting when the current one ends.
jobs: 2
keep-going: true
latency-wait: 60
scheduler: greedy
quiet: [host, reason]
# This list omits software-deployment, so Jobs use the Python of their container image.
shared-fs-usage: [persistence, input-output, sources, storage-local-copies]
