#!/usr/bin/env bash
# Install timetrial into a Python that has its own CUDA build of torch, and keep that build.
# Further arguments go to `pip install`.
set -euo pipefail
project=$(cd "$(dirname "$0")/.." && pwd)
constraints=$(mktemp)
trap 'rm -f "$constraints"' EXIT

describe='import torch, torchvision; print(torch.__version__, torchvision.__version__, torch.version.cuda)'
before=$(python -c "$describe")
if [[ $before == *None ]]; then
  echo "Error: this Python's torch is a CPU-only build. Start from one with CUDA." >&2
  exit 1
fi

# What torch was built against stays as it is. The model libraries get our pins, since they set
# the work that is timed.
python -m pip list --format=freeze | grep -iE '^(torch|torchvision|numpy|triton)==' >"$constraints"
grep -iE '^(timm|transformers|segmentation.models.pytorch|faster.coco.eval|snakemake[a-z-]*)==' \
  "$project/envs/constraints.txt" >>"$constraints"
# NVIDIA's images bring constraints of their own, which would contradict these.
PIP_CONSTRAINT=$constraints python -m pip install --no-cache-dir --editable "$project" "$@"

if [[ $(python -c "$describe") != "$before" ]]; then
  echo "Error: pip replaced torch. It was: $before" >&2
  exit 1
fi
