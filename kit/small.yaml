# Changes to study.yaml for a machine with no GPU, where the kit is only rehearsed.
name: kit-small
repeats: 1

workloads:
  resnet50: &images {image_size: 64, batch_size: 4, steps: 6}
  fasterrcnn: {<<: *images, backbone: resnet18, model_args: {fpn_channels: 32, head_width: 64}}
  segformer: *images
  bert: &text
    batch_size: 4
    steps: 6
    model_args: {num_hidden_layers: 1, hidden_size: 96, intermediate_size: 96, vocab_size: 400}
  llama-lora:
    <<: *text
    model_args: {num_hidden_layers: 1, hidden_size: 96, intermediate_size: 96, vocab_size: 400, head_dim: 8}
  roberta: *text
  roberta-qa: *text
  t5: {<<: *text, model_args: {num_layers: 1, num_decoder_layers: 1, d_model: 32, d_ff: 32, vocab_size: 400}}
  wav2vec2:
    <<: *text
    model_args: {num_hidden_layers: 1, hidden_size: 96, intermediate_size: 96, conv_dim: [16, 16, 16, 16, 16, 16, 16]}
