# Warms up and holds the learning rate on short sequences, then anneals on long ones. The first stage can be lengthened,
# and --fork can try other anneals from the checkpoint at its end, which is always kept.
#   mpirun minx-train recipes/staged.yaml --set data.sources.text.path=my-texts/
output: runs/staged
model:
  config:
    model_type: llama
    vocab_size: 257
    hidden_size: 512
    intermediate_size: 1536
    num_hidden_layers: 6
    num_attention_heads: 8
    num_key_value_heads: 4
data:
  packing: documents
  sources:
    text: {path: texts, validation: 0.01}
curriculum:
  - name: stable
    tokens: 50e6
    sequence_length: 256
    batch_size: 32
    learning_rate: {peak: 1e-3, warmup_steps: 200, decay: constant}
  - name: anneal
    tokens: 10e6
    sequence_length: 1024
    batch_size: 8
    learning_rate: {peak: 1e-3, decay: linear}
checkpoint: {every_minutes: 20}
eval: {every: 500, max_sequences: 256}
