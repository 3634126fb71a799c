# yaml-language-server: $schema=study.schema.json
# This study takes the targets of paper.yaml to the work that its source leaves for the future:
# large language models, translation, summarisation, question answering, speech, and a model that is
# split over GPUs. docs/guides/the-paper.md says where to get the one dataset that is not downloaded.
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
    # Offloading the largest model takes about 180 GB of it.
    memory_gb: 240
    hours: 4
    gpu_product: NVIDIA-A100-SXM4-80GB
  a100x4: {<<: *a100, processes: 4}
  gh200: {<<: *a100, expect: GH200, arch: arm64, gpu_product: NVIDIA-GH200-480GB}

recipes:
  tuned:
  # Four GPUs divide the model among them. One GPU keeps it in host memory instead.
  sharded: {shard: true, offload: one-process, activation_checkpointing: true}

datasets:
  opus-de-en: {columns: {input: en, output: de}}
  cnn-dailymail: {path: $DATASETS/cnn_dailymail/3.0.0}

workloads:
  # With AdamW, its weights, gradients and optimiser state take 122 GB. Under `tuned`, its result is
  # meant to be "out of memory". Under `sharded`, it sets one GH200 with offload against four A100s.
  qwen-7b: &large
    task: causal-lm
    model: Qwen/Qwen2.5-7B
    pretrained: false
    dataset: wikitext103
    sequence_length: 1024
    batch_size: 16
    # In one pass. Offloaded gradients that accumulate are added on the host, which sets the pace.
    micro_batch: 16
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
