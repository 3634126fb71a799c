# yaml-language-server: $schema=study.schema.json
# The default study: a CNN and a Transformer for each task, small enough for two CPU cores.
# It shows the pipeline at work. Runs of a few seconds say little about a GPU, and their quality is
# low. Copy this file for your own study; README.md beside it describes every key.

name: default
# One core and all cores; with GPUs, the CPU, one GPU and all GPUs.
targets: auto
# Two is the fewest that gives an interval; three makes it about half as wide.
repeats: 3
# Adds Graphcore's published MLPerf v1.1 comparison to the report.
graphcore: true

workloads:
  resnet18:
    task: classification
    model: resnet18
    dataset: digits
    image_size: 32
    # The global batch. It must divide among the processes of every target.
    batch_size: 32
    # With half as many, a rounding error can move the accuracy by 15 points.
    steps: 88
    # A mirrored digit is not that digit.
    flip: false

  vit:
    task: classification
    model: vit_tiny_patch16_224
    model_args: {patch_size: 8, depth: 4}
    dataset: digits
    image_size: 16
    batch_size: 32
    steps: 80
    lr: 3e-4
    flip: false

  fasterrcnn:
    task: detection
    model: fasterrcnn
    backbone: resnet18
    model_args: {fpn_channels: 64, head_width: 256}
    dataset: digit-boxes
    image_size: 64
    batch_size: 8
    steps: 12
    flip: false

  detr:
    task: detection
    model: detr
    backbone: resnet18
    model_args: {d_model: 64, encoder_layers: 2, decoder_layers: 2, num_queries: 10}
    dataset: digit-boxes
    image_size: 64
    batch_size: 8
    steps: 12
    flip: false

  unet:
    task: segmentation
    model: unet
    backbone: resnet18
    dataset: digit-masks
    image_size: 64
    batch_size: 8
    steps: 10
    flip: false

  segformer:
    task: segmentation
    model: segformer
    backbone: mit_b0
    dataset: digit-masks
    image_size: 64
    batch_size: 8
    steps: 24
    flip: false
