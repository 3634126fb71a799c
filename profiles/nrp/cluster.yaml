# How runs become Jobs. The values follow the NRP's documentation; change them for another cluster.
# Jobs are made in the namespace of kubectl's current context.

# What you built from envs/Dockerfile. A target's `image` overrides it.
image:
# The name of a Secret, if the image is private.
image_pull_secret:

# The ReadWriteMany claim of volume.yaml. Snakemake and the Jobs must see it at the same path.
volume_claim: timetrial
mount_path: /workspace

# The resource for each `gpu_type` (by default a target's `expect`, in lower case), and for others.
gpu_resources:
  a100: nvidia.com/a100
  gh200: nvidia.com/gh200
default_gpu_resource: nvidia.com/gpu
# The node label that a target's `gpu_product` must match.
gpu_product_label: nvidia.com/gpu.product

# Runs without a GPU quota, and can be preempted at any time. Leave it empty if you have a quota.
priority_class: opportunistic
# Seconds that a preempted run has to save its checkpoint.
grace_seconds: 60

# For targets with no `arch`.
default_arch: amd64
# More node labels that every Job requires.
node_selector: {}
# By architecture. The NRP's pages disagree on the arm64 taint, so both forms are tolerated.
tolerations:
  arm64:
    - {key: nautilus.io/arm64, operator: Exists, effect: NoSchedule}
    - {key: nautilus.io/hardware, operator: Equal, value: arm64, effect: NoSchedule}

# Room on the node's own disk for a copy of the prepared data; the largest dataset must fit.
# Leave it empty to read from the volume.
stage_gb: 40
