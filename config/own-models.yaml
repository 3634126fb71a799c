# yaml-language-server: $schema=study.schema.json
# An example of bringing your own models. It trains the three in my_models.py on built-in data:
#
#   snakemake --cores all --configfile config/own-models.yaml

name: own-models

workloads:
  classifier:
    task: classification
    model: my_models.py:classifier
    model_args: {width: 32}
    dataset: digits
    image_size: 16
    epochs: 2
    flip: false
  detector:
    task: detection
    model: my_models.py:detector
    dataset: digit-boxes
    batch_size: 8
    flip: false
  segmenter:
    task: segmentation
    model: my_models.py:segmenter
    dataset: digit-masks
    batch_size: 8
    flip: false
