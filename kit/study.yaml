# The acceptance kit's study: every task, at sizes that keep a GPU busy for some seconds.
# Its text and speech are made up, and its models have random weights.
name: kit
repeats: 2
recipes: [stock, tuned]

datasets:
  text: {path: made-up/counting.txt}
  rows: {path: made-up/counting.jsonl, columns: {input: input}}
  questions: {path: made-up/counting.jsonl}
  tones: {path: made-up/tones}

workloads:
  resnet50: &images
    {task: classification, model: resnet50, dataset: digits, image_size: 224, batch_size: 64, steps: 100, flip: false}
  fasterrcnn:
    {<<: *images, task: detection, model: fasterrcnn, dataset: digit-boxes, image_size: 512, batch_size: 8, steps: 50, lr: 1e-4}
  segformer:
    {<<: *images, task: segmentation, model: segformer, dataset: digit-masks, image_size: 512, batch_size: 16}
  bert: {task: masked-lm, model: bert, dataset: text, batch_size: 64, steps: 100, lr: 1e-4}
  llama-lora: &rows
    {task: causal-lm, model: ./made-up/llama, pretrained: false, lora: {rank: 8}, dataset: questions, steps: 100, lr: 1e-4}
  roberta: {<<: *rows, task: text-classification, model: ./made-up/roberta, lora: false, dataset: rows}
  roberta-qa: {<<: *rows, task: question-answering, model: ./made-up/roberta, lora: false}
  t5: {<<: *rows, task: seq2seq, model: ./made-up/t5, lora: false, dataset: rows}
  wav2vec2:
    {<<: *rows, task: speech-recognition, model: ./made-up/wav2vec2, lora: false, dataset: tones, batch_size: 16}
