# Fine-tunes a model shaped like Llama 3 8B with LoRA, on one GPU of 24 GiB. The base stays in bf16.
#   minx-train recipes/llama-8b-lora.yaml --dry-run --ranks 1 --memory 23GiB
# A dry run needs only the config. To train, replace that with `from: meta-llama/Llama-3.1-8B-Instruct`.
output: runs/llama-8b-lora
hardware: a100
model:
  config:
    model_type: llama
    dtype: bfloat16
    vocab_size: 128256
    hidden_size: 4096
    intermediate_size: 14336
    num_hidden_layers: 32
    num_attention_heads: 32
    num_key_value_heads: 8
    max_position_embeddings: 8192
    rope_theta: 500000
    rms_norm_eps: 1e-5
    tie_word_embeddings: false
  lora: {rank: 16, alpha: 32, targets: all-linear}
data:
  packing: documents
  sources:
    chats: {path: data/chats.jsonl, validation: 0.02}
curriculum:
  - steps: 1000
    sequence_length: 4096
    batch_size: 8
    learning_rate: {peak: 2e-4, warmup_steps: 30, decay: cosine}
checkpoint: {every_minutes: 30}
eval: {every: 100}
