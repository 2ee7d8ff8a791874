# Pretrains GPT-2 124M on 10 billion tokens, with the batch size and learning rates that GPT-3 Small was trained with.
#   mpirun minx-train recipes/gpt2-124m.yaml --set data.sources.web.path='my-data/*.jsonl.zst'
output: runs/gpt2-124m
hardware: h100
model:
  config: {model_type: gpt2, n_layer: 12, n_embd: 768, n_head: 12, n_positions: 1024, vocab_size: 50257,
           embd_pdrop: 0, attn_pdrop: 0, resid_pdrop: 0}
tokenizer: openai-community/gpt2
data:
  sources:
    web: {path: data/web/*.jsonl.zst, validation: 0.001}
curriculum:
  - name: main
    tokens: 10e9
    sequence_length: 1024
    batch_size: 512
    learning_rate: {peak: 6e-4, final: 6e-5, warmup_steps: 700}
optimizer: {betas: [0.9, 0.95]}
eval: {every: 1000, max_sequences: 4096}
