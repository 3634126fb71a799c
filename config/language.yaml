# yaml-language-server: $schema=study.schema.json
# This study takes the targets of paper.yaml to the work that its source leaves for the future:
# large language models, translation, summarisation, question answering, speech, and a model that is
# split over GPUs. docs/guides/the-paper.md says where to get the data.
#
#   export DATASETS=/where/you/keep/data
#   snakemake --workflow-profile profiles/slurm --configfile config/language.yaml
#
# Each run is a few hundred steps. That is enough to measure throughput, but not to train a model.

name: language
baseline: a100

targets:
  a100: &a100
    device: cuda
    expect: A100
    threads: 16
    # Each process first builds its model in host memory, which takes 30 GB for the largest.
    memory_gb: 160
    hours: 4
    gpu_product: NVIDIA-A100-SXM4-80GB
  a100x4: {<<: *a100, processes: 4, memory_gb: 480}
  gh200: {<<: *a100, expect: GH200, arch: arm64, gpu_product: NVIDIA-GH200-480GB}

recipes:
  tuned:
  # On one GPU there is nothing to shard, so there this recipe only checkpoints activations.
  sharded: {shard: true, activation_checkpointing: true}

datasets:
  alpaca: {path: $DATASETS/alpaca_data.json}
  banking77: {path: $DATASETS/banking77}
  squad: {path: $DATASETS/squad}
  opus-de-en: {path: $DATASETS/opus-100/de-en, columns: {input: en, output: de}}
  cnn-dailymail: {path: $DATASETS/cnn_dailymail/3.0.0}
  librispeech: {path: $DATASETS/LibriSpeech}

workloads:
  # With AdamW, its weights, gradients and optimiser state take 122 GB. Only four GPUs with the
  # sharded recipe hold that. Everywhere else, the result is "out of memory".
  qwen-7b: &large
    task: causal-lm
    model: Qwen/Qwen2.5-7B
    pretrained: false
    dataset: wikitext103
    sequence_length: 1024
    batch_size: 16
    micro_batch: 2
    steps: 100
    lr: 3e-5
    clip_grad: 1
  qwen-7b-lora:
    <<: *large
    model: Qwen/Qwen2.5-7B-Instruct
    pretrained: true
    lora: {rank: 16}
    dataset: alpaca
    sequence_length: 512
    micro_batch: 4
    steps: 200
    lr: 2e-4
  roberta-large: &tuning
    task: text-classification
    model: FacebookAI/roberta-large
    dataset: banking77
    batch_size: 64
    steps: 600
    lr: 3e-5
    clip_grad: 1
  bert-large-squad:
    <<: *tuning
    task: question-answering
    model: google-bert/bert-large-uncased
    dataset: squad
    sequence_length: 384
  t5-large:
    <<: *tuning
    task: seq2seq
    model: google-t5/t5-large
    prefix: "translate English to German: "
    dataset: opus-de-en
  bart-large:
    <<: *tuning
    task: seq2seq
    model: facebook/bart-large-cnn
    dataset: cnn-dailymail
    sequence_length: 1024
    batch_size: 32
    micro_batch: 8
    steps: 300
  wav2vec2:
    <<: *tuning
    task: speech-recognition
    model: facebook/wav2vec2-base-960h
    dataset: librispeech
    batch_size: 32
