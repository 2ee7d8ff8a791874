# Two layers shaped like those of Mixtral 8x7B, whose state fits on one H100.
output: runs/moe
hardware: h100
model:
  config:
    model_type: mixtral
    vocab_size: 32000
    hidden_size: 4096
    intermediate_size: 14336
    num_hidden_layers: 2
    num_attention_heads: 32
    num_key_value_heads: 8
    num_local_experts: 8
    num_experts_per_tok: 2
data:
  sources:
    text: {path: unread.txt}
curriculum:
  - {name: main, steps: 2, sequence_length: 4096, batch_size: 2, learning_rate: {peak: 1e-4}}
