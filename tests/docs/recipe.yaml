# What an example gets as the reader's recipe.yaml, and what completes a fragment of a recipe.
model:
  config: {model_type: llama, vocab_size: 257, hidden_size: 16, intermediate_size: 16,
           num_hidden_layers: 4, num_attention_heads: 4}
data:
  sources:
    text: {path: input.txt, validation: 0.1}
curriculum:
  - {steps: 2000, sequence_length: 128, batch_size: 2, learning_rate: {peak: 1e-3, decay: constant}}
checkpoint: {every: 500}
