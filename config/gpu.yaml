# yaml-language-server: $schema=study.schema.json
# The default study of a machine with a GPU: three of the paper's models at their full size, in
# PyTorch's default settings and in tuned ones. The images are built in, and enlarged.

name: gpu
# Compare one GPU and all GPUs. A CPU would take hours for these models.
targets: auto
only_gpus: true
recipes: [stock, tuned]
repeats: 2
graphcore: true

workloads:
  resnet50: &images
    task: classification
    model: resnet50
    dataset: digits
    image_size: 224
    # Half of the paper's, so that fp32 fits in 16 GB.
    batch_size: 128
    steps: 100
    flip: false

  vit:
    <<: *images
    model: vit_base_patch16_224
    batch_size: 64
    lr: 1e-4

  unet:
    <<: *images
    task: segmentation
    model: unet
    backbone: resnet50
    dataset: digit-masks
    image_size: 512
    batch_size: 16
