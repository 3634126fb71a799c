# yaml-language-server: $schema=study.schema.json
# Five workloads of the kit's study, whose records from one H200 are in results/h200/.
# Add `--config measure=none` to build its report. Each has one short run, on made-up data.

name: h200
repeats: 1
recipes: [stock, tuned]

targets:
  h200: {device: cuda}

datasets:
  text: {path: ../kit/made-up/counting.txt}
  questions: {path: ../kit/made-up/counting.jsonl}

workloads:
  resnet50: &images
    {task: classification, model: resnet50, dataset: digits, image_size: 224, batch_size: 64, steps: 100, flip: false}
  fasterrcnn:
    {<<: *images, task: detection, model: fasterrcnn, dataset: digit-boxes, image_size: 512, batch_size: 8, steps: 50, lr: 1e-4}
  segformer:
    {<<: *images, task: segmentation, model: segformer, dataset: digit-masks, image_size: 512, batch_size: 16}
  bert: {task: masked-lm, model: bert, dataset: text, batch_size: 64, steps: 100, lr: 1e-4}
  llama-lora:
    {task: causal-lm, model: ../kit/made-up/llama, pretrained: false, lora: {rank: 8}, dataset: questions, steps: 100, lr: 1e-4}
