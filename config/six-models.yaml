# yaml-language-server: $schema=study.schema.json
# A CNN and a Transformer for each image task, which the benchmarks time. The runs are too short
# for the detectors to learn. These are also the workloads of the first release's default study:
# to see the records that it left, add `--config name=default`.

name: six-models
graphcore: true

workloads:
  resnet18:
    task: classification
    model: resnet18
    dataset: digits
    image_size: 32
    # The global batch size. It must be divisible by the number of processes of every target.
    batch_size: 32
    # With half as many steps, a rounding error can move the accuracy by 15 points.
    steps: 88
    # Do not mirror the images, because a mirrored digit is no longer the same digit.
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
