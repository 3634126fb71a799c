# yaml-language-server: $schema=study.schema.json
# This study measures how five models scale from 1 to 16 GPUs, over two nodes.
#
#   snakemake --workflow-profile profiles/slurm --configfile config/scale-out.yaml
#
# Each run is a few hundred steps. That is enough to measure throughput, but not to train a model.

name: scale-out
baseline: gpu1

targets:
  # Add `expect` or `gpu_type` if the cluster has several kinds of GPU.
  gpu1: &gpu {device: cuda, threads: 8, memory_gb: 80, hours: 2}
  gpu2: {<<: *gpu, processes: 2}
  gpu4: {<<: *gpu, processes: 4, memory_gb: 160}
  gpu8: &node {<<: *gpu, processes: 8, memory_gb: 320}
  gpu16: {<<: *node, nodes: 2}

workloads:
  resnet50: &images
    task: classification
    model: resnet50
    dataset: food101
    image_size: 224
    crop: 0.08
    # The global batch is the same on every target. `micro_batch` is a sixteenth of it, so a forward
    # pass has the same size on every target, and fewer GPUs accumulate more passes for each step.
    # To let the batch grow with the GPUs instead, set `scaling: weak` and `batch_size: 128`.
    batch_size: 2048
    micro_batch: 128
    steps: 300
    optimizer: sgd
    lr: 0.4
    weight_decay: 1e-4
  efficientnet-b4:
    <<: *images
    model: efficientnet_b4
    image_size: 380
    batch_size: 512
    micro_batch: 32
    lr: 0.1
  vit:
    <<: *images
    model: vit_base_patch16_224
    optimizer: adamw
    lr: 5e-4
    weight_decay: 0.05
    clip_grad: 1
  bert-large: &text
    task: masked-lm
    model: bert-large
    dataset: wikitext103
    sequence_length: 512
    batch_size: 256
    micro_batch: 16
    steps: 300
    lr: 1e-4
    clip_grad: 1
  gpt2:
    <<: *text
    task: causal-lm
    model: gpt2
    sequence_length: 1024
    batch_size: 128
    micro_batch: 8
    lr: 6e-4
