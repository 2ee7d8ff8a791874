# A Llama of 0.9 million parameters for about a megabyte of text.
#   mpirun minx-train recipes/small.yaml --set data.sources.text.path=input.txt
output: runs/small
seed: 1
numerics: auto
model:
  config:
    model_type: llama
    vocab_size: 257
    hidden_size: 128
    intermediate_size: 352
    num_hidden_layers: 4
    num_attention_heads: 4
    num_key_value_heads: 4
tokenizer: bytes
data:
  packing: concat
  sources:
    text: {path: input.txt, validation: 0.1}
curriculum:
  - name: main
    steps: 2000
    sequence_length: 64
    batch_size: 12
    learning_rate: {peak: 1e-3, final: 1e-4, warmup_steps: 100, decay: cosine}
optimizer: {name: adamw, betas: [0.9, 0.99], eps: 1e-8, weight_decay: 0.1, clip_norm: 1.0}
parallel: {data: auto, tensor: 1, pipeline: 1, micro_batch: auto, shard: auto, recompute: auto}
checkpoint: {every: 500, keep: 3}
eval: {every: 250}
