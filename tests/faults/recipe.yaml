# The last stage has no end, so the run outlasts any number of faults.
output: run
model:
  config:
    model_type: llama
    vocab_size: 257
    hidden_size: 96
    intermediate_size: 256
    num_hidden_layers: 4
    num_attention_heads: 4
    num_key_value_heads: 4
    tie_word_embeddings: true
data:
  sources:
    text: {path: ../fixtures/text.txt, validation: 0.2}
curriculum:
  - {steps: 20, sequence_length: 16, batch_size: 7, learning_rate: {peak: 2e-3, final: 2e-4, warmup_steps: 5}}
  - {steps: 30, sequence_length: 40, batch_size: 3, learning_rate: {peak: 1e-3, final: 1e-4, decay: linear}}
  - {steps: 1e9, sequence_length: 24, batch_size: 5, learning_rate: 1e-4}
checkpoint: {every: 3, keep: 2}
eval: {every: 10}
