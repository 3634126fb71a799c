# yaml-language-server: $schema=study.schema.json
# The default study: three image tasks, with a Transformer and two CNNs that learn in seconds.
# It is a demonstration for a CPU. A machine with a GPU runs gpu.yaml instead, until you change
# this file. Copy it to start your own study. README.md beside it describes every key.

name: default
# Compare this machine's CPU, one GPU and all GPUs. With no GPU, compare one core with all cores.
targets: auto
# A confidence interval needs at least two repeats. Three make it about half as wide.
repeats: 3
# Adds Graphcore's published MLPerf v1.1 comparison to the report.
graphcore: true

workloads:
  vit:
    task: classification
    model: vit_tiny_patch16_224
    model_args: {patch_size: 8, depth: 2}
    dataset: digits
    image_size: 16
    # The global batch size. It must be divisible by the number of processes of every target.
    batch_size: 160
    steps: 90
    # Do not mirror the images, because a mirrored digit is no longer the same digit.
    flip: false

  fasterrcnn:
    task: detection
    model: fasterrcnn
    backbone: resnet10t
    # A narrow detector, with anchors the size of the digits and few proposals.
    model_args:
      fpn_channels: 64
      head_width: 128
      anchor_scale: 0.7
      rpn_pre_nms_top_n_train: 20
      box_batch_size_per_image: 8
      box_positive_fraction: 0.5
    dataset: binary-boxes
    image_size: 64
    batch_size: 8
    steps: 36
    lr: 2e-3
    flip: false

  unet:
    task: segmentation
    model: unet
    backbone: resnet18
    model_args: {encoder_depth: 3, decoder_channels: [64, 32, 32]}
    dataset: binary-masks
    image_size: 64
    batch_size: 8
    steps: 38
    lr: 1e-2
    flip: false
