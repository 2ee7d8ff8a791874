# What launch/quickstart.sh trains: a very small Llama on MINX's own sources, for about a minute on two cores.
output: runs/quickstart
model:
  config:
    model_type: llama
    vocab_size: 257
    hidden_size: 96
    intermediate_size: 256
    num_hidden_layers: 3
    num_attention_heads: 3
    tie_word_embeddings: true
data:
  sources:
    text:
      path: [../README.md, ../docs/**/*.md, ../core/**/*.c, ../kernels/**/*.c, ../models/**/*.c, ../parallel/**/*.c]
      validation: 0.05
curriculum:
  - name: main
    steps: 2000
    sequence_length: 128
    batch_size: 8
    learning_rate: {peak: 4e-3, final: 2e-4, warmup_steps: 100}
eval: {every: 500}
